package millrace.bench.driver;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeoutException;
import java.util.function.LongConsumer;

/**
 * Tracks an engine's progress by its committed offsets. Reading the broker's own offsets topic shows each
 * commit as it happens, in the same way for every engine, and without polling.
 */
final class Progress {
  private static final short OFFSET_COMMIT_KEY = 1;
  private static final Duration STALL_TIMEOUT = Duration.ofSeconds(90);

  private Progress() {}

  /** Passes the number of consumed events to {@code onProgress} after each commit, until it reaches {@code count}. */
  static void trackCommits(Cluster cluster, String groupPrefix, String topic, long count, long pid, LongConsumer onProgress)
      throws Exception {
    Map<Integer, Long> offsets = new HashMap<>();
    long readCount = 0;
    long lastProgressNanos = System.nanoTime();
    try (var consumer = cluster.createConsumer("read_committed")) {
      var partitions = Cluster.listPartitions(consumer, List.of("__consumer_offsets"));
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      while (readCount < count) {
        for (var record : consumer.poll(Cluster.POLL_TIMEOUT)) {
          ByteBuffer key = ByteBuffer.wrap(record.key());
          if (key.getShort() == OFFSET_COMMIT_KEY && record.value() != null
              && readString(key).startsWith(groupPrefix) && readString(key).equals(topic)) {
            // In every version of the value, the offset follows the version number.
            offsets.put(key.getInt(), ByteBuffer.wrap(record.value()).getLong(Short.BYTES));
          }
        }
        long sum = offsets.values().stream().mapToLong(Long::longValue).sum();
        if (sum > readCount) {
          readCount = sum;
          lastProgressNanos = System.nanoTime();
          onProgress.accept(readCount);
        } else {
          requireAlive(pid, lastProgressNanos, readCount + " of " + count + " events");
        }
      }
    }
  }

  /** Throws if the engine exited or stalled. {@code lastProgressNanos} is the {@link System#nanoTime} of its last progress. */
  static void requireAlive(long pid, long lastProgressNanos, String progress) throws TimeoutException {
    if (ProcessHandle.of(pid).flatMap(engine -> engine.info().command()).isEmpty()) {
      throw new IllegalStateException("the engine ended after " + progress);
    }
    if (System.nanoTime() - lastProgressNanos > STALL_TIMEOUT.toNanos()) {
      throw new TimeoutException("the engine stalled after " + progress);
    }
  }

  private static String readString(ByteBuffer buffer) {
    byte[] bytes = new byte[buffer.getShort()];
    buffer.get(bytes);
    return new String(bytes, UTF_8);
  }
}
