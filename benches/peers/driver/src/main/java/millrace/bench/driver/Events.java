package millrace.bench.driver;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.clients.producer.ProducerRecord;

/** The distinct events of a workload, repeated indefinitely: event n is line n modulo the number of lines. */
record Events(List<byte[]> keys, List<byte[]> values) {

  /** A keyed file has a key, a tab and a value on each line. */
  static Events read(Path file, boolean keyed) throws IOException {
    Events events = new Events(new ArrayList<>(), new ArrayList<>());
    // Latin-1 maps each byte to one character, so decoding and encoding preserve any input.
    try (var lines = Files.lines(file, ISO_8859_1)) {
      lines.forEach(
          line -> {
            int tabIndex = keyed ? line.indexOf('\t') : -1;
            events.keys.add(keyed ? line.substring(0, tabIndex).getBytes(ISO_8859_1) : null);
            events.values.add(line.substring(tabIndex + 1).getBytes(ISO_8859_1));
          });
    }
    return events;
  }

  int getDistinctCount() {
    return values.size();
  }

  /** Returns how often {@code line} occurs among the first {@code count} events. */
  long countOccurrences(int line, long count) {
    return count / getDistinctCount() + (line < count % getDistinctCount() ? 1 : 0);
  }

  ProducerRecord<byte[], byte[]> buildRecord(long eventIndex, String topic, int partition, Long timestamp) {
    int line = (int) (eventIndex % getDistinctCount());
    return new ProducerRecord<>(topic, partition, timestamp, keys.get(line), values.get(line));
  }
}
