package millrace.bench.driver;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;
import java.util.zip.CRC32C;
import millrace.bench.app.Json;
import millrace.bench.app.RecordError;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.Headers;

/**
 * A checksum of a topic's records that ignores their order and detects duplicates. JSON is hashed by value, ignoring
 * whitespace, escapes, member order and number formatting. Only the stage error header is hashed, since the others
 * hold timestamps and engine-specific messages.
 */
final class Digest {
  private static final long CACHE_BYTES = 256 << 20;

  public long count;
  /** The sum of the hashes of the record values. */
  public long values;
  /** The sum of the hashes of whole records: value, key and headers. */
  public long records;

  /** Outputs repeat because inputs do, so this cache avoids parsing the same value twice. */
  private final Map<Bytes, Long> valueHashCache = new HashMap<>();
  private long cachedBytes;

  static Map<String, Digest> createPerTopic(Collection<String> topics) {
    Map<String, Digest> digests = new TreeMap<>();
    topics.forEach(topic -> digests.put(topic, new Digest()));
    return digests;
  }

  static Digest ofLines(Path file) throws IOException {
    Digest digest = new Digest();
    try (var lines = Files.lines(file, ISO_8859_1)) {
      lines.forEach(line -> digest.add(null, line.getBytes(ISO_8859_1), null, 1));
    }
    return digest;
  }

  void add(byte[] key, byte[] value, Headers headers, long occurrenceCount) {
    long valueHash = value == null ? 0 : hashValue(value);
    long hash = mix(valueHash, hash(key));
    if (headers != null) {
      for (Header header : headers) {
        String name = header.key();
        if (!name.startsWith(RecordError.HEADER_PREFIX) || name.equals(RecordError.HEADER_PREFIX + "stage")) {
          hash = mix(mix(hash, hash(name)), hash(header.value()));
        }
      }
    }
    count += occurrenceCount;
    values += occurrenceCount * valueHash;
    records += occurrenceCount * hash;
  }

  private long hashValue(byte[] value) {
    if (cachedBytes > CACHE_BYTES) {
      valueHashCache.clear();
      cachedBytes = 0;
    }
    return valueHashCache.computeIfAbsent(
        new Bytes(value),
        unused -> {
          cachedBytes += value.length + 100;
          try {
            return hash(Json.read(value));
          } catch (IOException notJson) {
            return hash(value);
          }
        });
  }

  private static long hash(JsonNode value) {
    long hash = mix(0, value.getNodeType().ordinal());
    if (value.isObject()) {
      for (var member : value.properties()) {
        hash += mix(hash(member.getKey()), hash(member.getValue()));
      }
      return mix(hash, value.size());
    }
    if (value.isArray()) {
      for (JsonNode item : value) {
        hash = mix(hash, hash(item));
      }
      return hash;
    }
    // The reference JSLT library reads decimals as doubles, and integers exactly. Adding zero turns -0.0 into 0.0.
    boolean asDouble = value.isFloatingPointNumber() || value.isNumber() && Math.abs(value.doubleValue()) < 0x1p53;
    return mix(hash, asDouble ? Double.doubleToLongBits(value.doubleValue() + 0.0) : hash(value.asText()));
  }

  private static long hash(byte[] bytes) {
    return bytes == null ? 0 : mix(1, hash(new String(bytes, ISO_8859_1)));
  }

  private static long hash(String text) {
    long hash = text.length();
    for (int i = 0; i < text.length(); i++) {
      hash = mix(hash, text.charAt(i));
    }
    return hash;
  }

  static long mix(long hash, long next) {
    long x = (hash * 31 + next + 1) * 0x9E3779B97F4A7C15L;
    x = (x ^ x >>> 32) * 0x9E3779B97F4A7C15L;
    return x ^ x >>> 29;
  }

  private record Bytes(byte[] bytes) {
    @Override
    public int hashCode() {
      CRC32C crc = new CRC32C();
      crc.update(bytes);
      return (int) crc.getValue();
    }

    @Override
    public boolean equals(Object other) {
      return other instanceof Bytes that && Arrays.equals(bytes, that.bytes);
    }
  }
}
