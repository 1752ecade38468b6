package millrace.bench.driver;

import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Map;
import java.util.concurrent.FutureTask;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.LongStream;
import millrace.bench.app.App;
import org.apache.kafka.common.TopicPartition;

/**
 * Produces at a steady rate and times each output's arrival at a read-committed consumer. An event's timestamp, which
 * every engine passes on, is its scheduled send time, which avoids coordinated omission if the producer lags.
 */
final class Latency {
  /** {@code first} is the number of events that the topic already holds. {@code settleSeconds} is an unmeasured warm-up. */
  record LoadSpec(String group, long pid, long first, int perSecond, int settleSeconds, int seconds) {
    long count() {
      return (long) perSecond * (settleSeconds + seconds);
    }
  }

  record Percentiles(double p50Millis, double p99Millis) {}

  private Latency() {}

  static Percentiles measure(Cluster cluster, App app, Events events, LoadSpec load) throws Exception {
    // The dead-letter topic is excluded, because a dead letter's timestamp is its write time.
    List<String> topics = app.outputTopics().stream().filter(topic -> !topic.equals(app.deadLetterTopic())).toList();
    Map<TopicPartition, Long> startOffsets = cluster.waitForStableEndOffsets(topics);
    String input = app.ingresses().get(0).topic();
    long startMillis = System.currentTimeMillis() + 200;
    long measuredFrom = startMillis + load.settleSeconds() * 1000L;
    var endOffsetsTask =
        new FutureTask<>(
            () -> {
              produce(cluster, events, input, load, startMillis);
              Progress.trackCommits(cluster, load.group(), input, load.first() + load.count(), load.pid(), read -> {});
              return cluster.waitForStableEndOffsets(topics);
            });
    LongStream.Builder latenciesMicros = LongStream.builder();
    try (var consumer = cluster.createConsumer("read_committed")) {
      consumer.assign(startOffsets.keySet());
      startOffsets.forEach(consumer::seek);
      new Thread(endOffsetsTask).start();
      while (!endOffsetsTask.isDone() || !Cluster.hasReached(consumer, endOffsetsTask.get())) {
        var records = consumer.poll(Cluster.POLL_TIMEOUT);
        long now = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
        for (var record : records) {
          if (record.timestamp() >= measuredFrom) {
            latenciesMicros.add(now - record.timestamp() * 1000);
          }
        }
      }
    }
    long[] sorted = latenciesMicros.build().sorted().toArray();
    if (sorted.length == 0) {
      throw new IllegalArgumentException("these events give no output, so they have no latency");
    }
    return new Percentiles(sorted[sorted.length / 2] / 1000.0, sorted[(int) (sorted.length * 0.99)] / 1000.0);
  }

  private static void produce(Cluster cluster, Events events, String topic, LoadSpec load, long startMillis) {
    try (var producer = cluster.createProducer(0)) {
      int partitions = producer.partitionsFor(topic).size();
      for (long i = 0; i < load.count(); i++) {
        long scheduledMillis = startMillis + i * 1000 / load.perSecond();
        while (System.currentTimeMillis() < scheduledMillis) {
          LockSupport.parkNanos(250_000);
        }
        // A millisecond's events share a partition, as they would under a client's sticky partitioner.
        producer.send(events.buildRecord(load.first() + i, topic, (int) (scheduledMillis % partitions), scheduledMillis));
      }
    }
  }
}
