package millrace.bench.app;

import static java.nio.charset.StandardCharsets.UTF_8;

import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.header.internals.RecordHeaders;

/** An error caused by one event. It carries no stack trace, because capturing one is slow. */
public final class RecordError extends RuntimeException {
  public static final String HEADER_PREFIX = "__processing.errors.";
  private static final long serialVersionUID = 1;

  private final String stage;
  private final String uid;

  RecordError(String stage, String uid, String message) {
    super(message, null, false, false);
    this.stage = stage;
    this.uid = uid;
  }

  /** The original event, with the error headers that Millrace writes. */
  Output toDeadLetter(String topic, String ingressUid, Event event) {
    long now = System.currentTimeMillis();
    Headers headers = new RecordHeaders(event.headers().toArray());
    addErrorHeader(headers, "app", "bench");
    addErrorHeader(headers, "version", 1);
    addErrorHeader(headers, "topic", event.topic());
    addErrorHeader(headers, "partition", event.partition());
    addErrorHeader(headers, "offset", event.offset());
    addErrorHeader(headers, "timestamp", event.timestamp());
    addErrorHeader(headers, "stage", stage);
    addErrorHeader(headers, "uid", uid);
    addErrorHeader(headers, "code", stage.equals("deserialize") ? "invalid-json" : "expression-failed");
    addErrorHeader(headers, "message", getMessage());
    addErrorHeader(headers, "replays", 0);
    addErrorHeader(headers, "id", event.partition() + "-" + event.offset() + "-" + uid);
    addErrorHeader(headers, "ingress", ingressUid);
    addErrorHeader(headers, "first-processed", now);
    return new Output(topic, now, event.key(), event.value(), headers);
  }

  private static void addErrorHeader(Headers headers, String name, Object value) {
    headers.add(HEADER_PREFIX + name, String.valueOf(value).getBytes(UTF_8));
  }
}
