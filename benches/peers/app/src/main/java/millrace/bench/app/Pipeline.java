package millrace.bench.app;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.schibsted.spt.data.jslt.Expression;
import com.schibsted.spt.data.jslt.impl.NodeUtils;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import millrace.bench.app.App.Egress;
import millrace.bench.app.App.Ingress;
import millrace.bench.app.App.NodeScripts;
import org.apache.kafka.common.header.Header;

/** Runs an app on one event at a time. It parses each event once, and forwards untransformed bytes. Not thread-safe. */
public final class Pipeline {
  private final App app;
  private final List<Output> outputs = new ArrayList<>();
  private Map<String, JsonNode> variables = Collections.emptyMap();

  public Pipeline(App app) {
    this.app = app;
  }

  public static Pipeline load(String directory) {
    try {
      return new Pipeline(App.load(directory));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /**
   * Returns the event's outputs, in a list that the next call reuses.
   *
   * @throws RecordError if the event fails and the app cancels on errors
   */
  public List<Output> process(Event event) {
    outputs.clear();
    if (event.value() == null) {
      return outputs;
    }
    if (app.readsKafka()) {
      variables = Map.of("kafka", buildKafkaVariable(event));
    }
    JsonNode parsed = null;
    for (Ingress ingress : app.ingresses()) {
      if (!ingress.topic().equals(event.topic())) {
        continue;
      }
      try {
        parsed = parsed == null ? parse(ingress.scripts(), event) : parsed;
        route(ingress, event, parsed);
      } catch (RecordError error) {
        outputs.clear();
        switch (app.errorMode()) {
          case LOG_ERROR_AND_CANCEL_JOB -> throw error;
          case LOG_ERROR_AND_USE_DLQ -> outputs.add(error.toDeadLetter(app.deadLetterTopic(), ingress.scripts().uid(), event));
          case LOG_ERROR_AND_SKIP_EVENT -> {}
        }
        break;
      }
    }
    return outputs;
  }

  private void route(Ingress ingress, Event event, JsonNode parsed) {
    if (!isSelected(ingress.scripts(), parsed)) {
      return;
    }
    JsonNode value = transform(ingress.scripts(), parsed);
    byte[] bytes = ingress.scripts().transformer() == null ? event.value() : null;
    for (Egress egress : ingress.egresses()) {
      NodeScripts node = egress.scripts();
      if (!isSelected(node, value)) {
        continue;
      }
      JsonNode result = transform(node, value);
      if (node.transformer() == null && bytes == null) {
        bytes = serialize(node, value);
      }
      outputs.add(
          new Output(
              egress.topic(),
              event.timestamp(),
              buildKey(egress, event, result),
              node.transformer() == null ? bytes : serialize(node, result),
              egress.keepsHeaders() ? event.headers() : null));
    }
  }

  private boolean isSelected(NodeScripts node, JsonNode value) {
    return node.selector() == null || NodeUtils.isTrue(evaluate(node.selector(), value, "select", node));
  }

  private JsonNode transform(NodeScripts node, JsonNode value) {
    return node.transformer() == null ? value : evaluateNonNull(node.transformer(), value, node);
  }

  private byte[] buildKey(Egress egress, Event event, JsonNode result) {
    if (egress.key() == null) {
      return egress.keepsKey() ? event.key() : null;
    }
    JsonNode key = evaluateNonNull(egress.key(), result, egress.scripts());
    return key.isTextual() ? key.textValue().getBytes(UTF_8) : serialize(egress.scripts(), key);
  }

  private JsonNode evaluateNonNull(Expression expression, JsonNode value, NodeScripts node) {
    JsonNode result = evaluate(expression, value, "transform", node);
    if (result.isNull()) {
      throw new RecordError("transform", node.uid(), "the result is null");
    }
    return result;
  }

  private JsonNode evaluate(Expression expression, JsonNode value, String stage, NodeScripts node) {
    try {
      return expression.apply(variables, value);
    } catch (RuntimeException e) {
      // The reference JSLT library also throws plain Java exceptions, for example on a division by zero.
      throw new RecordError(stage, node.uid(), e.getMessage());
    }
  }

  private static JsonNode parse(NodeScripts node, Event event) {
    try {
      return Json.read(event.value());
    } catch (IOException e) {
      String reason = e instanceof JsonProcessingException json ? json.getOriginalMessage() : e.getMessage();
      throw new RecordError("deserialize", node.uid(), reason);
    }
  }

  private static byte[] serialize(NodeScripts node, JsonNode value) {
    try {
      return Json.write(value);
    } catch (JsonProcessingException e) {
      throw new RecordError("transform", node.uid(), e.getOriginalMessage());
    }
  }

  private static JsonNode buildKafkaVariable(Event event) {
    ObjectNode kafka =
        Json.MAPPER
            .createObjectNode()
            .put("topic", event.topic())
            .put("partition", event.partition())
            .put("offset", event.offset())
            .put("key", decodeUtf8(event.key()))
            .put("timestamp", event.timestamp());
    ObjectNode headers = kafka.putObject("headers");
    for (Header header : event.headers()) {
      headers.put(header.key(), decodeUtf8(header.value()));
    }
    return kafka;
  }

  private static String decodeUtf8(byte[] bytes) {
    return bytes == null ? null : new String(bytes, UTF_8);
  }
}
