package millrace.bench.app;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.BooleanNode;
import com.fasterxml.jackson.databind.node.NullNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.schibsted.spt.data.jslt.Expression;
import com.schibsted.spt.data.jslt.impl.NodeUtils;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.Map;

/**
 * A scripted summary that stays open, and is emitted on every update. The repartitioned payload is the event
 * time and the JSON that {@code needed.jslt} selects. The state is the latest event time and the summary's JSON.
 */
final class CustomOperation extends Operation {
  private static final byte[] OPEN = "open".getBytes(UTF_8);

  private final Expression selector;
  private final Expression completion;
  private final Expression projection;
  private final Expression aggregation;

  CustomOperation(JsonNode appConfig, JsonNode operationConfig, Scripts scripts) {
    super(appConfig, scripts);
    selector = scripts.compile(operationConfig.required("inSelector"));
    completion = scripts.compile(operationConfig.requiredAt("/conditions/completion"));
    projection = scripts.compile(Json.MAPPER.createObjectNode().put("type", "jslt-file").put("filename", "needed.jslt"));
    aggregation = scripts.compile(operationConfig.required("aggregation"));
  }

  @Override
  byte[] buildPayload(JsonNode event) throws IOException {
    if (!NodeUtils.isTrue(selector.apply(event))) {
      return null;
    }
    if (NodeUtils.isTrue(completion.apply(event))) {
      throw new IllegalArgumentException("the peers keep only custom summaries that never complete");
    }
    return pack(readEventTime(event), Json.write(projection.apply(event)));
  }

  @Override
  public AggregateResult aggregate(String id, byte[] payload, byte[] stored, long now) {
    long time = ByteBuffer.wrap(payload).getLong();
    long latestEventTime = stored == null ? Long.MIN_VALUE : ByteBuffer.wrap(stored).getLong();
    try {
      JsonNode event = unpackJson(payload);
      Map<String, JsonNode> variables =
          Map.of(
              "businessEvent", event,
              "summary", stored == null ? NullNode.instance : unpackJson(stored),
              "isBusinessEventMoreRecent", BooleanNode.valueOf(time >= latestEventTime));
      byte[] summary = Json.write(((ObjectNode) aggregation.apply(variables, event)).put("correlationId", id));
      return new AggregateResult(pack(Math.max(time, latestEventTime), summary), buildOutput(id, summary, OPEN, now));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public boolean canComplete() {
    return false;
  }

  @Override
  public boolean isExpired(byte[] stored, long now) {
    return false;
  }

  private static byte[] pack(long time, byte[] json) {
    return ByteBuffer.allocate(Long.BYTES + json.length).putLong(time).put(json).array();
  }

  private static JsonNode unpackJson(byte[] packed) throws IOException {
    return Json.read(packed, Long.BYTES);
  }
}
