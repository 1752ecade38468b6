package millrace.bench.flink;

import java.io.IOException;
import java.util.Collection;
import java.util.Map;
import millrace.bench.app.Event;
import millrace.bench.app.Operation;
import millrace.bench.app.Output;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.state.StateTtlConfig;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.typeutils.GenericTypeInfo;
import org.apache.flink.state.rocksdb.RocksDBOptionsFactory;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.util.Collector;
import org.rocksdb.ColumnFamilyOptions;
import org.rocksdb.DBOptions;

/** An operation on Flink: select, keyBy, and aggregate into keyed state. Only a string and bytes are ever serialized. */
public final class Stateful {
  private static final TypeInformation<byte[]> BYTES = PrimitiveArrayTypeInfo.BYTE_PRIMITIVE_ARRAY_TYPE_INFO;

  static final Map<String, String> OPTIONS =
      Map.of(
          "state.backend.type", "rocksdb",
          "execution.checkpointing.incremental", "true",
          "state.backend.rocksdb.use-bloom-filter", "true",
          "state.backend.rocksdb.compression.per.level", "NO_COMPRESSION",
          "state.backend.rocksdb.options-factory", RocksDbTuning.class.getName(),
          "taskmanager.memory.managed.size", "128 mb",
          "taskmanager.memory.network.min", "4 mb",
          "taskmanager.memory.network.max", "4 mb");

  private Stateful() {}

  static DataStream<Output> buildOutputStream(DataStream<Event> events, String directory) {
    TypeInformation<Tuple2<String, byte[]>> keyedEvents = Types.TUPLE(Types.STRING, BYTES);
    return events
        .flatMap(new Select(directory), keyedEvents)
        .keyBy(keyedEvent -> keyedEvent.f0, Types.STRING)
        .flatMap(new Aggregate(directory), new GenericTypeInfo<>(Output.class));
  }

  /** Most lookups are of new ids, which a Bloom filter resolves without a search of the memtable. */
  public static final class RocksDbTuning implements RocksDBOptionsFactory {
    private static final long serialVersionUID = 1;

    @Override
    public DBOptions createDBOptions(DBOptions options, Collection<AutoCloseable> handles) {
      return options;
    }

    @Override
    public ColumnFamilyOptions createColumnOptions(ColumnFamilyOptions options, Collection<AutoCloseable> handles) {
      return options.setMemtablePrefixBloomSizeRatio(0.01).setMemtableWholeKeyFiltering(true);
    }
  }

  private abstract static class OperationFunction<I, O> extends RichFlatMapFunction<I, O> {
    private static final long serialVersionUID = 1;

    private final String directory;
    transient Operation operation;

    OperationFunction(String directory) {
      this.directory = directory;
    }

    @Override
    public void open(OpenContext context) {
      operation = Operation.load(directory);
    }
  }

  private static final class Select extends OperationFunction<Event, Tuple2<String, byte[]>> {
    private static final long serialVersionUID = 1;

    Select(String directory) {
      super(directory);
    }

    @Override
    public void flatMap(Event event, Collector<Tuple2<String, byte[]>> out) {
      Operation.KeyedEvent keyedEvent = operation.select(event.value());
      if (keyedEvent != null) {
        out.collect(Tuple2.of(keyedEvent.id(), keyedEvent.payload()));
      }
    }
  }

  private static final class Aggregate extends OperationFunction<Tuple2<String, byte[]>, Output> {
    private static final long serialVersionUID = 1;

    private transient ValueState<byte[]> state;

    Aggregate(String directory) {
      super(directory);
    }

    @Override
    public void open(OpenContext context) {
      super.open(context);
      var descriptor = new ValueStateDescriptor<>("summaries", BYTES);
      if (operation.canComplete()) {
        // A TTL is cheaper than a timer per summary, but it also drops open summaries that are idle for KEEP_FOR.
        descriptor.enableTimeToLive(StateTtlConfig.newBuilder(Operation.KEEP_FOR).cleanupIncrementally(1, false).build());
      }
      state = getRuntimeContext().getState(descriptor);
    }

    @Override
    public void flatMap(Tuple2<String, byte[]> keyedEvent, Collector<Output> out) throws IOException {
      Operation.AggregateResult result = operation.aggregate(keyedEvent.f0, keyedEvent.f1, state.value(), System.currentTimeMillis());
      if (result.state() != null) {
        state.update(result.state());
      }
      if (result.output() != null) {
        out.collect(result.output());
      }
    }
  }
}
