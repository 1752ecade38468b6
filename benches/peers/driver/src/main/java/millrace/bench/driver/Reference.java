package millrace.bench.driver;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import millrace.bench.app.App;
import millrace.bench.app.Event;
import millrace.bench.app.Output;
import millrace.bench.app.Pipeline;
import millrace.bench.app.RecordError;
import org.apache.kafka.common.header.internals.RecordHeaders;

/** Runs an app with no engine around it, to measure its cost and compute the expected outputs. */
final class Reference {
  private static final Duration MEASUREMENT_DURATION = Duration.ofMillis(2000);
  private static final int ITERATIONS = 10;

  /** Per-event means. {@code largestBytes} is a maximum instead. */
  record WorkloadProfile(double scriptNanos, double inputBytes, double outputs, double outputBytes, int largestBytes) {}

  private Reference() {}

  static WorkloadProfile measureProfile(App app, Events events) {
    Pipeline pipeline = new Pipeline(app);
    long outputs = 0;
    long outputBytes = 0;
    for (int line = 0; line < events.getDistinctCount(); line++) {
      for (Output output : process(pipeline, app, events, line)) {
        outputs++;
        outputBytes += output.value().length;
      }
    }
    var sizes = events.values().stream().mapToInt(value -> value.length).summaryStatistics();
    double count = events.getDistinctCount();
    return new WorkloadProfile(measureFastestIteration(pipeline, app, events), sizes.getAverage(), outputs / count, outputBytes / count, sizes.getMax());
  }

  /** Returns the expected digest of each output topic after the first {@code count} input events. */
  static Map<String, Digest> computeExpectedDigests(Cluster cluster, App app, Events events, long count) throws Exception {
    Pipeline pipeline = new Pipeline(app);
    Map<String, Digest> digests = Digest.createPerTopic(app.outputTopics());
    if (app.readsKafka()) {
      cluster.readCommitted(app.inputTopics(), record -> addToDigests(digests, pipeline.process(Event.of(record)), 1));
    } else {
      for (int line = 0; line < events.getDistinctCount(); line++) {
        addToDigests(digests, process(pipeline, app, events, line), events.countOccurrences(line, count));
      }
    }
    return digests;
  }

  private static void addToDigests(Map<String, Digest> digests, List<Output> outputs, long occurrenceCount) {
    outputs.forEach(out -> digests.get(out.topic()).add(out.key(), out.value(), out.headers(), occurrenceCount));
  }

  private static double measureFastestIteration(Pipeline pipeline, App app, Events events) {
    double fastest = Double.MAX_VALUE;
    int line = 0;
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
      long start = System.nanoTime();
      long count = 0;
      for (; System.nanoTime() - start < MEASUREMENT_DURATION.toNanos() / ITERATIONS; count++) {
        process(pipeline, app, events, line);
        line = (line + 1) % events.getDistinctCount();
      }
      fastest = Math.min(fastest, (double) (System.nanoTime() - start) / count);
    }
    return fastest;
  }

  private static List<Output> process(Pipeline pipeline, App app, Events events, int line) {
    String topic = app.ingresses().get(0).topic();
    try {
      return pipeline.process(
          new Event(topic, 0, line, 0, events.keys().get(line), events.values().get(line), new RecordHeaders()));
    } catch (RecordError e) {
      throw new IllegalArgumentException(
          "event " + (line + 1) + " would cancel the job: remove it, or set deserializationErrorMode (" + e.getMessage() + ")");
    }
  }
}
