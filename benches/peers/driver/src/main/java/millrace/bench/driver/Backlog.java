package millrace.bench.driver;

import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.producer.Callback;

/** Fills an input topic. */
final class Backlog {
  private Backlog() {}

  /** Each partition gets a range of consecutive events, so that all partitions hold the same mix of events. */
  static void load(Cluster cluster, Events events, String topic, long count) throws Exception {
    AtomicReference<Exception> failure = new AtomicReference<>();
    Callback recordFailure = (metadata, error) -> failure.compareAndSet(null, error);
    try (var producer = cluster.createProducer(1000)) {
      int partitions = producer.partitionsFor(topic).size();
      long eventsPerPartition = (count + partitions - 1) / partitions;
      for (long i = 0; i < eventsPerPartition && failure.get() == null; i++) {
        for (int partition = 0; partition < partitions && partition * eventsPerPartition + i < count; partition++) {
          producer.send(events.buildRecord(partition * eventsPerPartition + i, topic, partition, null), recordFailure);
        }
      }
    }
    if (failure.get() != null) {
      throw failure.get();
    }
  }
}
