package millrace.bench.driver;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.BitSet;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.LongConsumer;
import millrace.bench.app.Operation;
import millrace.bench.app.Output;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;

/**
 * Feeds a stateful job in rounds. Its first stage runs ahead of its aggregation, so CPU time per event is only
 * defined when both have finished. A round is one transaction, and so reaches the job at once, as a backlog.
 */
final class Rounds {
  /** {@code outputs} has the running total after each round. */
  record Expected(List<Long> outputs, int summaries, Digest digest) {}

  private Rounds() {}

  /** Aggregates the events in input order. The workloads' final summaries do not depend on the order. */
  static Expected computeExpected(Operation operation, Orders orders, List<Long> ends) {
    Map<String, byte[]> states = new HashMap<>();
    Map<String, Output> lastOutputByKey = new HashMap<>();
    // The workloads select by status, which is the same in every pass.
    BitSet unselected = new BitSet();
    List<Long> totals = new ArrayList<>();
    long outputs = 0;
    long eventIndex = 0;
    for (long end : ends) {
      for (; eventIndex < end; eventIndex++) {
        int line = (int) (eventIndex % orders.getDistinctCount());
        Operation.KeyedEvent keyedEvent = unselected.get(line) ? null : operation.select(orders.buildEvent(eventIndex));
        if (keyedEvent == null) {
          unselected.set(line);
          continue;
        }
        Operation.AggregateResult result = operation.aggregate(keyedEvent.id(), keyedEvent.payload(), states.get(keyedEvent.id()), 0);
        if (result.state() != null) {
          states.put(keyedEvent.id(), result.state());
        }
        if (result.output() != null) {
          lastOutputByKey.put(keyedEvent.id(), result.output());
          outputs++;
        }
      }
      totals.add(outputs);
    }
    return new Expected(totals, states.size(), buildDigest(lastOutputByKey.values(), outputs));
  }

  /** Returns a digest of the committed record count and of the last record of each key. */
  static Digest computeOutputDigest(Cluster cluster, String topic) throws Exception {
    Map<String, Output> lastOutputByKey = new HashMap<>();
    long[] count = {0};
    cluster.readCommitted(
        List.of(topic),
        record -> {
          lastOutputByKey.put(new String(record.key(), UTF_8), new Output(topic, record.timestamp(), record.key(), record.value(), record.headers()));
          count[0]++;
        });
    return buildDigest(lastOutputByKey.values(), count[0]);
  }

  /** A round produces the events in [{@code from}, {@code to}), and expects {@code outputs} output records. */
  record Round(String input, String output, long from, long to, long outputs, long pid) {}

  /** Calls {@code onProgress} before the input commits and after the last output, then waits for that output to commit. */
  static void run(Cluster cluster, Orders orders, Round round, LongConsumer onProgress) throws Exception {
    Map<TopicPartition, Long> startOffsets = cluster.waitForStableEndOffsets(List.of(round.output));
    try (var producer = cluster.createTransactionalProducer(); var consumer = cluster.createConsumer("read_uncommitted")) {
      int partitions = producer.partitionsFor(round.input).size();
      producer.beginTransaction();
      for (long eventIndex = round.from; eventIndex < round.to; eventIndex++) {
        producer.send(new ProducerRecord<>(round.input, Math.floorMod(Digest.mix(0, eventIndex), partitions), null, orders.buildEvent(eventIndex)));
      }
      producer.flush();
      consumer.assign(startOffsets.keySet());
      startOffsets.forEach(consumer::seek);
      onProgress.accept(round.from);
      producer.commitTransaction();
      waitForOutputs(consumer, round);
      onProgress.accept(round.to);
    }
    cluster.waitForStableEndOffsets(List.of(round.output));
  }

  private static void waitForOutputs(KafkaConsumer<?, ?> consumer, Round round) throws Exception {
    long lastProgressNanos = System.nanoTime();
    for (long consumedCount = 0; consumedCount < round.outputs; ) {
      int count = consumer.poll(Cluster.POLL_TIMEOUT).count();
      consumedCount += count;
      if (count > 0) {
        lastProgressNanos = System.nanoTime();
      } else {
        Progress.requireAlive(round.pid, lastProgressNanos, consumedCount + " of a round's " + round.outputs + " outputs");
      }
    }
  }

  private static Digest buildDigest(Collection<Output> lastOutputByKey, long count) {
    Digest digest = new Digest();
    lastOutputByKey.forEach(out -> digest.add(out.key(), out.value(), out.headers(), 1));
    digest.count = count;
    return digest;
  }
}
