package millrace.bench.app;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.StreamReadFeature;
import com.fasterxml.jackson.core.StreamWriteFeature;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import java.io.IOException;

/** Reads and writes JSON with Jackson, configured for throughput. */
public final class Json {
  public static final ObjectMapper MAPPER =
      new ObjectMapper(
          JsonFactory.builder()
              .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER)
              .enable(StreamReadFeature.USE_FAST_BIG_NUMBER_PARSER)
              .enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER)
              .build());

  private static final ObjectReader READER =
      MAPPER.readerFor(JsonNode.class).with(DeserializationFeature.FAIL_ON_TRAILING_TOKENS);
  private static final ObjectWriter WRITER = MAPPER.writerFor(JsonNode.class);

  private Json() {}

  /** Reads exactly one document. */
  public static JsonNode read(byte[] bytes) throws IOException {
    return READER.readValue(bytes);
  }

  public static JsonNode read(byte[] bytes, int offset) throws IOException {
    return READER.readValue(bytes, offset, bytes.length - offset);
  }

  public static byte[] write(JsonNode value) throws JsonProcessingException {
    return WRITER.writeValueAsBytes(value);
  }
}
