package millrace.bench.driver;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * An infinite sequence of order events, for stateful workloads. Each pass over the file has new order ids and a later year, and
 * draws its customers again. Only digits change, so building an event is one array copy.
 */
final class Orders {
  private static final Pattern FIELD_PATTERN =
      Pattern.compile("(.*?\"order_)(\\d+)(\".*?\"timestamp\":\")(\\d{4})(.*?\"customer\":\\{\"id\":)(\\d+)(.*)", Pattern.DOTALL);
  private static final int ORDER_DIGITS = 9;
  private static final int YEAR_DIGITS = 4;
  private static final int CUSTOMER_DIGITS = 6;
  private static final int FIRST_CUSTOMER = 100_000;
  private static final int CUSTOMER_COUNT = 900_000;

  /** A numeric field of a line. {@code end} is the byte offset after its last digit. */
  private record Field(int value, int end) {}

  private record Line(byte[] bytes, Field order, Field year, Field customer) {}

  private final List<Line> lines;

  Orders(Events events) {
    lines = events.values().stream().map(Orders::parseLine).toList();
  }

  int getDistinctCount() {
    return lines.size();
  }

  byte[] buildEvent(long eventIndex) {
    long pass = eventIndex / getDistinctCount();
    Line line = lines.get((int) (eventIndex % getDistinctCount()));
    byte[] bytes = line.bytes.clone();
    long customer = FIRST_CUSTOMER + Math.floorMod(Digest.mix(line.customer.value * 1_000_003L, pass), CUSTOMER_COUNT);
    writeDigits(bytes, line.order, ORDER_DIGITS, pass * getDistinctCount() + line.order.value);
    writeDigits(bytes, line.year, YEAR_DIGITS, line.year.value + pass);
    writeDigits(bytes, line.customer, CUSTOMER_DIGITS, customer);
    return bytes;
  }

  private static void writeDigits(byte[] bytes, Field field, int digits, long value) {
    for (int position = field.end - 1; position >= field.end - digits; position--, value /= 10) {
      bytes[position] = (byte) ('0' + value % 10);
    }
    if (value != 0) {
      throw new IllegalArgumentException("the events would repeat their ids or times: lower --events");
    }
  }

  private static Line parseLine(byte[] event) {
    Matcher match = FIELD_PATTERN.matcher(new String(event, ISO_8859_1));
    if (!match.matches()) {
      throw new IllegalArgumentException("a stateful workload needs order events");
    }
    StringBuilder text = new StringBuilder();
    Field order = appendField(text, match, 2, ORDER_DIGITS);
    Field year = appendField(text, match, 4, YEAR_DIGITS);
    Field customer = appendField(text, match, 6, CUSTOMER_DIGITS);
    return new Line(text.append(match.group(7)).toString().getBytes(ISO_8859_1), order, year, customer);
  }

  /** Appends the text before a number, and a placeholder for its digits. */
  private static Field appendField(StringBuilder text, Matcher match, int group, int digits) {
    text.append(match.group(group - 1)).append("0".repeat(digits));
    return new Field(Integer.parseInt(match.group(group)), text.length());
  }
}
