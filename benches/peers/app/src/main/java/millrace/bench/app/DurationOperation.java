package millrace.bench.app;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.ethlo.time.ITU;
import com.fasterxml.jackson.databind.JsonNode;
import com.schibsted.spt.data.jslt.Expression;
import com.schibsted.spt.data.jslt.impl.NodeUtils;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.time.ZoneOffset;

/** The time between an id's earliest start and its earliest completion, which may arrive in either order. */
final class DurationOperation extends Operation {
  private static final byte[] COMPLETED = "completed".getBytes(UTF_8);
  private static final int START_FLAG = 1;
  private static final int COMPLETION_FLAG = 2;
  private static final long NEVER = Long.MAX_VALUE;

  /** {@code emittedAt} is the wall-clock time at which both events had arrived. */
  private record State(long started, long completed, long emittedAt) {
    static final State EMPTY = new State(NEVER, NEVER, NEVER);

    static State of(byte[] stored) {
      ByteBuffer bytes = ByteBuffer.wrap(stored);
      return new State(bytes.getLong(), bytes.getLong(), bytes.getLong());
    }

    byte[] toBytes() {
      return ByteBuffer.allocate(3 * Long.BYTES).putLong(started).putLong(completed).putLong(emittedAt).array();
    }
  }

  private final Expression startCondition;
  private final Expression completionCondition;

  DurationOperation(JsonNode appConfig, JsonNode operationConfig, Scripts scripts) {
    super(appConfig, scripts);
    startCondition = scripts.compile(operationConfig.requiredAt("/conditions/started"));
    completionCondition = scripts.compile(operationConfig.requiredAt("/conditions/completed"));
  }

  @Override
  byte[] buildPayload(JsonNode event) {
    int flags = (NodeUtils.isTrue(startCondition.apply(event)) ? START_FLAG : 0) | (NodeUtils.isTrue(completionCondition.apply(event)) ? COMPLETION_FLAG : 0);
    return flags == 0 ? null : ByteBuffer.allocate(1 + Long.BYTES).put((byte) flags).putLong(readEventTime(event)).array();
  }

  @Override
  public AggregateResult aggregate(String id, byte[] payload, byte[] stored, long now) {
    ByteBuffer buffer = ByteBuffer.wrap(payload);
    int flags = buffer.get();
    long time = buffer.getLong();
    State previous = stored == null ? State.EMPTY : State.of(stored);
    if (time > Math.max(previous.started, previous.completed)) {
      // The event is later than both times of the completed summary, so it starts a new summary.
      previous = State.EMPTY;
    }
    long started = (flags & START_FLAG) == 0 ? previous.started : Math.min(previous.started, time);
    long completed = (flags & COMPLETION_FLAG) == 0 ? previous.completed : Math.min(previous.completed, time);
    if (started == previous.started && completed == previous.completed) {
      return new AggregateResult(null, null);
    }
    if (started == NEVER || completed == NEVER) {
      return new AggregateResult(new State(started, completed, NEVER).toBytes(), null);
    }
    State next = new State(started, completed, Math.min(previous.emittedAt, now));
    return new AggregateResult(next.toBytes(), buildOutput(id, buildSummary(id, next), COMPLETED, now));
  }

  @Override
  public boolean canComplete() {
    return true;
  }

  @Override
  public boolean isExpired(byte[] stored, long now) {
    return State.of(stored).emittedAt <= now - KEEP_FOR.toMillis();
  }

  private byte[] buildSummary(String id, State state) {
    String end = formatTimestamp(state.completed);
    try {
      return Json.write(
          Json.MAPPER
              .createObjectNode()
              .put("correlationId", id)
              .put("name", name)
              .put("timestamp", end)
              .put("started", formatTimestamp(state.started))
              .put("completed", end)
              .put(name, state.completed - state.started));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static String formatTimestamp(long millis) {
    return ITU.formatUtcMilli(Instant.ofEpochMilli(millis).atOffset(ZoneOffset.UTC));
  }
}
