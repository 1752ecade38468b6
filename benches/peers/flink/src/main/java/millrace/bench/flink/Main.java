package millrace.bench.flink;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Properties;
import millrace.bench.app.App;
import millrace.bench.app.Event;
import millrace.bench.app.Output;
import millrace.bench.app.Pipeline;
import millrace.bench.app.Settings;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.java.typeutils.GenericTypeInfo;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.lineage.DefaultKafkaDatasetFacet;
import org.apache.flink.connector.kafka.lineage.DefaultKafkaDatasetIdentifier;
import org.apache.flink.connector.kafka.lineage.KafkaDatasetFacet;
import org.apache.flink.connector.kafka.lineage.KafkaDatasetFacetProvider;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;

/**
 * Runs an app on Flink, exactly once, in one process. Without state, source, app and sink are one chain with object
 * reuse, so Flink never copies or serializes a record, and one sink writes every topic in one transaction.
 */
public final class Main {
  private Main() {}

  public static void main(String[] args) throws Exception {
    Settings settings = Settings.parse(args[0]);
    App app = App.load(settings.app());
    var environment = StreamExecutionEnvironment.createLocalEnvironment(settings.workers(), buildConfiguration(settings, app));
    DataStream<Event> events = environment.fromSource(buildSource(settings, app), WatermarkStrategy.noWatermarks(), "ingresses");
    DataStream<Output> outputs =
        app.stateful()
            ? Stateful.buildOutputStream(events, settings.app())
            : events.flatMap(new AppFunction(settings.app()), new GenericTypeInfo<>(Output.class));
    outputs.sinkTo(buildSink(settings, app));
    environment.execute(settings.group());
  }

  private static Configuration buildConfiguration(Settings settings, App app) {
    Map<String, String> options = new HashMap<>();
    options.put("pipeline.object-reuse", "true");
    options.put("execution.checkpointing.interval", settings.commitMillis() + " ms");
    options.put("execution.checkpointing.dir", "file://" + settings.stateDirectory());
    options.put("io.tmp.dirs", settings.stateDirectory());
    options.put("restart-strategy.type", "none");
    options.put("rest.bind-address", "127.0.0.1");
    options.put("jobmanager.bind-host", "127.0.0.1");
    // Without state nothing crosses the network stack, whose buffers would only add to the memory.
    options.put("taskmanager.memory.network.min", "1 mb");
    options.put("taskmanager.memory.network.max", "1 mb");
    if (app.stateful()) {
      options.putAll(Stateful.OPTIONS);
    }
    return Configuration.fromMap(Settings.withOverrides("flink.", options));
  }

  private static KafkaSource<Event> buildSource(Settings settings, App app) {
    return KafkaSource.<Event>builder()
        .setBootstrapServers(settings.bootstrap())
        .setGroupId(settings.group())
        .setTopics(app.inputTopics())
        .setStartingOffsets(OffsetsInitializer.earliest())
        .setDeserializer(new EventDeserializer())
        .setProperties(toProperties(settings.buildConsumerConfig()))
        .setProperty("register.consumer.metrics", "false")
        .build();
  }

  private static KafkaSink<Output> buildSink(Settings settings, App app) {
    return KafkaSink.<Output>builder()
        .setBootstrapServers(settings.bootstrap())
        .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
        .setTransactionalIdPrefix(settings.group())
        .setTransactionNamingStrategy(TransactionNamingStrategy.POOLING)
        .setRecordSerializer(new OutputSerializer(List.copyOf(app.outputTopics())))
        .setKafkaProducerConfig(toProperties(settings.buildProducerConfig()))
        .setProperty("register.producer.metrics", "false")
        .build();
  }

  private static Properties toProperties(Map<String, String> values) {
    Properties properties = new Properties();
    properties.putAll(values);
    properties.put("enable.metrics.push", "false");
    return properties;
  }

  private static final class EventDeserializer implements KafkaRecordDeserializationSchema<Event> {
    private static final long serialVersionUID = 1;

    @Override
    public void deserialize(ConsumerRecord<byte[], byte[]> record, Collector<Event> out) {
      out.collect(Event.of(record));
    }

    @Override
    public TypeInformation<Event> getProducedType() {
      return new GenericTypeInfo<>(Event.class);
    }
  }

  /** Exposes the topic list, which the POOLING transaction naming strategy requires. */
  private record OutputSerializer(List<String> topics)
      implements KafkaRecordSerializationSchema<Output>, KafkaDatasetFacetProvider {

    @Override
    public ProducerRecord<byte[], byte[]> serialize(Output out, KafkaSinkContext context, Long timestamp) {
      return new ProducerRecord<>(out.topic(), null, out.timestamp(), out.key(), out.value(), out.headers());
    }

    @Override
    public Optional<KafkaDatasetFacet> getKafkaDatasetFacet() {
      return Optional.of(new DefaultKafkaDatasetFacet(DefaultKafkaDatasetIdentifier.ofTopics(topics)));
    }
  }

  private static final class AppFunction extends RichFlatMapFunction<Event, Output> {
    private static final long serialVersionUID = 1;

    private final String directory;
    private transient Pipeline pipeline;

    AppFunction(String directory) {
      this.directory = directory;
    }

    @Override
    public void open(OpenContext context) {
      pipeline = Pipeline.load(directory);
    }

    @Override
    public void flatMap(Event event, Collector<Output> out) {
      for (Output output : pipeline.process(event)) {
        out.collect(output);
      }
    }
  }
}
