package millrace.bench.app;

import java.io.IOException;
import java.io.Serializable;
import java.util.HashMap;
import java.util.Map;

/** The settings that the harness passes to a peer as its only argument, and the Kafka client tuning that both peers share. */
public record Settings(
    String bootstrap, String group, String app, String stateDirectory, int workers, int commitMillis, int pollRecords)
    implements Serializable {

  public static Settings parse(String json) throws IOException {
    return Json.MAPPER.readValue(json, Settings.class);
  }

  /** A commit interval under 100 ms indicates a latency run, in which the producer must not wait for full batches. */
  public boolean favorsLatency() {
    return commitMillis < 100;
  }

  public Map<String, String> buildConsumerConfig() {
    return withOverrides(
        "consumer.",
        Map.of(
            "isolation.level", "read_committed",
            "max.poll.records", String.valueOf(pollRecords),
            // Larger fetch buffers survive a young GC, which costs more CPU than the saved requests.
            "fetch.max.bytes", String.valueOf(1 << 20),
            "max.partition.fetch.bytes", String.valueOf(256 << 10),
            "receive.buffer.bytes", "-1",
            // librdkafka, which Millrace uses, does not check CRCs either.
            "check.crcs", "false"));
  }

  public Map<String, String> buildProducerConfig() {
    return withOverrides(
        "producer.",
        Map.of(
            "compression.type", "lz4",
            "batch.size", String.valueOf(favorsLatency() ? 64 << 10 : 256 << 10),
            "linger.ms", favorsLatency() ? "5" : "100",
            "max.request.size", String.valueOf(17 << 20),
            "buffer.memory", String.valueOf(17 << 20),
            "send.buffer.bytes", "-1",
            "retry.backoff.ms", "5",
            "transaction.timeout.ms", "60000"));
  }

  /** Returns {@code defaults}, overridden by system properties such as {@code -Dproducer.linger.ms=20}. */
  public static Map<String, String> withOverrides(String prefix, Map<String, String> defaults) {
    Map<String, String> properties = new HashMap<>(defaults);
    for (String name : System.getProperties().stringPropertyNames()) {
      if (name.startsWith(prefix)) {
        properties.put(name.substring(prefix.length()), System.getProperty(name));
      }
    }
    return properties;
  }
}
