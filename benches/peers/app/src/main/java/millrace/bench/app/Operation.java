package millrace.bench.app;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.ethlo.time.ITU;
import com.fasterxml.jackson.databind.JsonNode;
import com.schibsted.spt.data.jslt.Expression;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.time.Duration;
import org.apache.kafka.common.header.internals.RecordHeaders;

/**
 * The one operation of a stateful workload, split at the repartition. The repartitioned payload and the state are
 * compact byte arrays, which no engine has to serialize again. Not thread-safe.
 */
public abstract sealed class Operation permits DurationOperation, CustomOperation {
  /** The default of {@code keepFor}. */
  public static final Duration KEEP_FOR = Duration.ofDays(1);

  private static final String STATUS_HEADER = "__processing.summary";

  /** The correlation id and the payload of a selected event. */
  public record KeyedEvent(String id, byte[] payload) {}

  /** The state to store and the record to emit. Either may be null. */
  public record AggregateResult(byte[] state, Output output) {}

  final String name;
  private final Expression correlation;
  private final String topic;

  Operation(JsonNode appConfig, Scripts scripts) {
    name = appConfig.requiredAt("/contexts/0/operations/0/name").asText();
    correlation = scripts.compile(appConfig.requiredAt("/contexts/0/correlationPath"));
    topic = appConfig.requiredAt("/egresses/0/topic").asText();
  }

  public static Operation load(String directory) {
    try {
      JsonNode appConfig = App.readConfig(directory);
      Scripts scripts = new Scripts(Path.of(directory));
      JsonNode operationConfig = appConfig.requiredAt("/contexts/0/operations/0");
      return operationConfig.required("type").asText().equals("duration")
          ? new DurationOperation(appConfig, operationConfig, scripts)
          : new CustomOperation(appConfig, operationConfig, scripts);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** Returns null if the operation does not select the event. */
  public final KeyedEvent select(byte[] value) {
    try {
      JsonNode event = Json.read(value);
      byte[] payload = buildPayload(event);
      return payload == null ? null : new KeyedEvent(correlation.apply(event).asText(), payload);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** Applies {@code payload} to the state {@code stored}, which is null for a new id. */
  public abstract AggregateResult aggregate(String id, byte[] payload, byte[] stored, long now);

  /** Whether the operation's summaries can complete, and so must be dropped after {@link #KEEP_FOR}. */
  public abstract boolean canComplete();

  public abstract boolean isExpired(byte[] stored, long now);

  abstract byte[] buildPayload(JsonNode event) throws IOException;

  static long readEventTime(JsonNode event) {
    return ITU.parseDateTime(event.required("timestamp").textValue()).toInstant().toEpochMilli();
  }

  final Output buildOutput(String id, byte[] summary, byte[] status, long now) {
    return new Output(topic, now, id.getBytes(UTF_8), summary, new RecordHeaders().add(STATUS_HEADER, status));
  }
}
