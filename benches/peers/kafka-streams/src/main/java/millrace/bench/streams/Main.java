package millrace.bench.streams;

import java.io.IOException;
import java.util.Map;
import java.util.Properties;
import millrace.bench.app.App;
import millrace.bench.app.Event;
import millrace.bench.app.Output;
import millrace.bench.app.Pipeline;
import millrace.bench.app.Settings;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.processor.api.RecordMetadata;

/** Runs an app on Kafka Streams, exactly once. The Processor API costs less per record than the DSL. */
public final class Main {
  private Main() {}

  public static void main(String[] args) throws IOException {
    Settings settings = Settings.parse(args[0]);
    App app = App.load(settings.app());
    Topology topology = app.stateful() ? Stateful.buildTopology(app, settings.app()) : buildTopology(settings, app);
    KafkaStreams streams = new KafkaStreams(topology, buildProperties(settings, app));
    streams.setUncaughtExceptionHandler(
        error -> {
          error.printStackTrace();
          Runtime.getRuntime().halt(1);
          return null;
        });
    streams.start();
  }

  private static Topology buildTopology(Settings settings, App app) {
    // A thread's tasks share one compiled app, so CPU cache usage does not grow with the partition count.
    ThreadLocal<Pipeline> pipelines = ThreadLocal.withInitial(() -> Pipeline.load(settings.app()));
    var deserializer = new ByteArrayDeserializer();
    var serializer = new ByteArraySerializer();
    Topology topology = new Topology();
    topology.addSource("<source>", deserializer, deserializer, app.inputTopics().toArray(String[]::new));
    topology.addProcessor("<app>", () -> new AppProcessor(pipelines), "<source>");
    for (String topic : app.outputTopics()) {
      topology.addSink(topic, topic, serializer, serializer, "<app>");
    }
    return topology;
  }

  private static Properties buildProperties(Settings settings, App app) {
    Properties properties = new Properties();
    properties.putAll(
        Settings.withOverrides(
            "streams.",
            Map.of(
                "bootstrap.servers", settings.bootstrap(),
                "application.id", settings.group(),
                "state.dir", settings.stateDirectory(),
                "processing.guarantee", StreamsConfig.EXACTLY_ONCE_V2,
                "num.stream.threads", String.valueOf(settings.workers()),
                "commit.interval.ms", String.valueOf(settings.commitMillis()),
                // Commits run only between polls, so a latency run needs a short poll timeout.
                "poll.ms", settings.favorsLatency() ? "2" : "100")));
    properties.put(StreamsConfig.ENABLE_METRICS_PUSH_CONFIG, false);
    if (app.stateful()) {
      properties.put(StreamsConfig.ROCKSDB_CONFIG_SETTER_CLASS_CONFIG, Stateful.RocksDbTuning.class);
    }
    settings.buildConsumerConfig().forEach((name, value) -> properties.put(StreamsConfig.consumerPrefix(name), value));
    settings.buildProducerConfig().forEach((name, value) -> properties.put(StreamsConfig.producerPrefix(name), value));
    return properties;
  }

  /** Forwards each output to the sink that is named after its topic. */
  private static final class AppProcessor extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
    private final ThreadLocal<Pipeline> pipelines;

    AppProcessor(ThreadLocal<Pipeline> pipelines) {
      this.pipelines = pipelines;
    }

    @Override
    public void process(Record<byte[], byte[]> record) {
      RecordMetadata metadata = context().recordMetadata().orElseThrow();
      Event event = new Event(metadata.topic(), metadata.partition(), metadata.offset(), record.timestamp(), record.key(), record.value(), record.headers());
      for (Output output : pipelines.get().process(event)) {
        context().forward(new Record<>(output.key(), output.value(), output.timestamp(), output.headers()), output.topic());
      }
    }
  }
}
