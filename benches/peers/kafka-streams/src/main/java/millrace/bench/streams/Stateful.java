package millrace.bench.streams;

import java.time.Duration;
import java.util.Map;
import millrace.bench.app.App;
import millrace.bench.app.Operation;
import millrace.bench.app.Output;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.apache.kafka.streams.state.Stores;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.Cache;
import org.rocksdb.LRUCache;
import org.rocksdb.Options;
import org.rocksdb.RocksDB;

/** An operation on Kafka Streams: select, repartition, and aggregate into a cached RocksDB store with a changelog. */
public final class Stateful {
  private static final String STORE_NAME = "summaries";
  private static final Duration EXPIRY_INTERVAL = Duration.ofHours(1);

  private Stateful() {}

  static Topology buildTopology(App app, String directory) {
    ThreadLocal<Operation> operations = ThreadLocal.withInitial(() -> Operation.load(directory));
    var bytesSerde = Serdes.ByteArray();
    StreamsBuilder builder = new StreamsBuilder();
    builder.addStateStore(
        Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore(STORE_NAME), Serdes.String(), bytesSerde).withCachingEnabled());
    builder.stream(app.inputTopics(), Consumed.with(bytesSerde, bytesSerde))
        .process(() -> new Select(operations))
        .repartition(Repartitioned.with(Serdes.String(), bytesSerde))
        .process(() -> new Aggregate(operations), STORE_NAME)
        .to(app.outputTopics().iterator().next(), Produced.with(bytesSerde, bytesSerde));
    return builder.build();
  }

  /** All stores share one block cache. Most lookups are of new ids, which the Bloom filters resolve. */
  public static final class RocksDbTuning implements RocksDBConfigSetter {
    private static final Cache CACHE;

    static {
      RocksDB.loadLibrary();
      CACHE = new LRUCache(Long.getLong("rocksdb.cache.mib", 32) << 20);
    }

    @Override
    public void setConfig(String store, Options options, Map<String, Object> configs) {
      options.setTableFormatConfig(((BlockBasedTableConfig) options.tableFormatConfig()).setBlockCache(CACHE));
      options.setWriteBufferSize(Long.getLong("rocksdb.buffer.mib", 4) << 20);
      options.setMemtablePrefixBloomSizeRatio(0.05);
      options.setMemtableWholeKeyFiltering(true);
    }

    @Override
    public void close(String store, Options options) {}
  }

  private static final class Select extends ContextualProcessor<byte[], byte[], String, byte[]> {
    private final ThreadLocal<Operation> operations;

    Select(ThreadLocal<Operation> operations) {
      this.operations = operations;
    }

    @Override
    public void process(Record<byte[], byte[]> record) {
      Operation.KeyedEvent keyedEvent = operations.get().select(record.value());
      if (keyedEvent != null) {
        context().forward(new Record<>(keyedEvent.id(), keyedEvent.payload(), record.timestamp()));
      }
    }
  }

  private static final class Aggregate extends ContextualProcessor<String, byte[], byte[], byte[]> {
    private final ThreadLocal<Operation> operations;
    private KeyValueStore<String, byte[]> store;

    Aggregate(ThreadLocal<Operation> operations) {
      this.operations = operations;
    }

    @Override
    public void init(ProcessorContext<byte[], byte[]> context) {
      super.init(context);
      store = context.getStateStore(STORE_NAME);
      if (operations.get().canComplete()) {
        context.schedule(EXPIRY_INTERVAL, PunctuationType.WALL_CLOCK_TIME, this::deleteExpiredSummaries);
      }
    }

    @Override
    public void process(Record<String, byte[]> record) {
      Operation.AggregateResult result = operations.get().aggregate(record.key(), record.value(), store.get(record.key()), context().currentSystemTimeMs());
      if (result.state() != null) {
        store.put(record.key(), result.state());
      }
      Output output = result.output();
      if (output != null) {
        context().forward(new Record<>(output.key(), output.value(), output.timestamp(), output.headers()));
      }
    }

    private void deleteExpiredSummaries(long now) {
      try (var entries = store.all()) {
        entries.forEachRemaining(
            entry -> {
              if (operations.get().isExpired(entry.value, now)) {
                store.delete(entry.key);
              }
            });
      }
    }
  }
}
