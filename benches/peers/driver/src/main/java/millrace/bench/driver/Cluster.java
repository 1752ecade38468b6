package millrace.bench.driver;

import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Manages topics and creates clients on the benchmark broker. */
final class Cluster {
  static final Duration POLL_TIMEOUT = Duration.ofMillis(200);
  private static final Duration TIMEOUT = Duration.ofSeconds(30);
  private static final String MAX_BATCH_BYTES = String.valueOf(17 << 20);

  private final Map<String, Object> commonConfig;
  private final Admin admin;

  Cluster(String bootstrap) throws ExecutionException, InterruptedException {
    commonConfig = Map.of("bootstrap.servers", bootstrap, "enable.metrics.push", false);
    admin = Admin.create(commonConfig);
    // Asking for a group's offsets makes the broker create the topic that Progress reads.
    admin.listConsumerGroupOffsets("driver").all().get();
  }

  /** Returns once every partition has a leader that responds. */
  void createTopics(List<String> topics, int partitions) throws Exception {
    Map<String, String> config = Map.of("max.message.bytes", MAX_BATCH_BYTES);
    admin.createTopics(topics.stream().map(topic -> new NewTopic(topic, partitions, (short) 1).configs(config)).toList()).all().get();
    try (var consumer = createConsumer("read_uncommitted")) {
      consumer.endOffsets(listPartitions(consumer, topics));
    }
  }

  void deleteTopics(List<String> topics) throws ExecutionException, InterruptedException {
    admin.deleteTopics(topics).all().get();
  }

  KafkaProducer<byte[], byte[]> createProducer(int lingerMillis) {
    return createProducer(lingerMillis, Map.of());
  }

  KafkaProducer<byte[], byte[]> createTransactionalProducer() {
    var producer = createProducer(1000, Map.of("transactional.id", "driver", "transaction.timeout.ms", 900_000));
    producer.initTransactions();
    return producer;
  }

  /** Allows one in-flight request: a new partition may reject the first batch, and its retry must stay in order. */
  private KafkaProducer<byte[], byte[]> createProducer(int lingerMillis, Map<String, Object> overrides) {
    Map<String, Object> config = new HashMap<>(commonConfig);
    config.putAll(overrides);
    config.put("compression.type", "lz4");
    config.put("batch.size", 64 << 10);
    config.put("linger.ms", lingerMillis);
    config.put("max.request.size", MAX_BATCH_BYTES);
    config.put("max.in.flight.requests.per.connection", 1);
    return new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
  }

  KafkaConsumer<byte[], byte[]> createConsumer(String isolation) {
    Map<String, Object> config = new HashMap<>(commonConfig);
    config.put("isolation.level", isolation);
    config.put("max.poll.records", 2000);
    config.put("receive.buffer.bytes", -1);
    config.put("fetch.max.wait.ms", (int) POLL_TIMEOUT.toMillis());
    return new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
  }

  /** Lists the partitions of {@code topics}, after waiting until the broker's metadata includes them. */
  static List<TopicPartition> listPartitions(KafkaConsumer<?, ?> consumer, Collection<String> topics) throws Exception {
    for (String topic : topics) {
      waitUntil("the topic " + topic, () -> !consumer.partitionsFor(topic).isEmpty());
    }
    return topics.stream()
        .flatMap(topic -> consumer.partitionsFor(topic).stream())
        .map(info -> new TopicPartition(info.topic(), info.partition()))
        .toList();
  }

  /** The topics' end offsets, once no transaction is open on them. Flink commits its offsets and its outputs separately. */
  Map<TopicPartition, Long> waitForStableEndOffsets(Collection<String> topics) throws Exception {
    try (var committedConsumer = createConsumer("read_committed"); var uncommittedConsumer = createConsumer("read_uncommitted")) {
      List<TopicPartition> topicPartitions = listPartitions(committedConsumer, topics);
      waitUntil("the last transaction on " + topics, () -> committedConsumer.endOffsets(topicPartitions).equals(uncommittedConsumer.endOffsets(topicPartitions)));
      return committedConsumer.endOffsets(topicPartitions);
    }
  }

  /** Reads every committed record of the topics. */
  void readCommitted(Collection<String> topics, Consumer<ConsumerRecord<byte[], byte[]>> action) throws Exception {
    Map<TopicPartition, Long> endOffsets = waitForStableEndOffsets(topics);
    try (var consumer = createConsumer("read_committed")) {
      consumer.assign(endOffsets.keySet());
      consumer.seekToBeginning(endOffsets.keySet());
      while (!hasReached(consumer, endOffsets)) {
        consumer.poll(POLL_TIMEOUT).forEach(action);
      }
    }
  }

  static boolean hasReached(KafkaConsumer<?, ?> consumer, Map<TopicPartition, Long> endOffsets) {
    return endOffsets.entrySet().stream().allMatch(end -> consumer.position(end.getKey()) >= end.getValue());
  }

  Map<String, Digest> computeDigests(Collection<String> topics) throws Exception {
    Map<String, Digest> digests = Digest.createPerTopic(topics);
    readCommitted(topics, record -> digests.get(record.topic()).add(record.key(), record.value(), record.headers(), 1));
    return digests;
  }

  private static void waitUntil(String description, BooleanSupplier isDone) throws InterruptedException, TimeoutException {
    long deadline = System.nanoTime() + TIMEOUT.toNanos();
    while (!isDone.getAsBoolean()) {
      if (System.nanoTime() > deadline) {
        throw new TimeoutException("timed out after " + TIMEOUT.toSeconds() + " s waiting for " + description);
      }
      Thread.sleep(20);
    }
  }
}
