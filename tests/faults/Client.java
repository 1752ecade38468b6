import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ListTopicsOptions;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Produces and consumes through Kafka's own client, which shares no code with the server's. Input and
 * output lines are tab-separated fields. Each request except "send" gets a "response" or an "error".
 */
public final class Client {
  private final Admin admin;
  private final KafkaProducer<String, String> producer;
  private final Set<TopicPartition> watchedPartitions = ConcurrentHashMap.newKeySet();
  private final Map<TopicPartition, Long> positions = new ConcurrentHashMap<>();

  private Client(String bootstrap) {
    admin = Admin.create(buildConfig(bootstrap, Map.of()));
    // One in-flight request: a new partition may reject the first batch, and its retry must stay in order.
    Map<String, Object> producerOverrides =
        Map.of("max.in.flight.requests.per.connection", 1, "delivery.timeout.ms", 600_000, "linger.ms", 20);
    producer = new KafkaProducer<>(buildConfig(bootstrap, producerOverrides), new StringSerializer(), new StringSerializer());
  }

  public static void main(String[] args) throws Exception {
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> exitWithError(error));
    Client client = new Client(args[0]);
    new Thread(() -> client.consume(args[0])).start();
    var requests = Executors.newSingleThreadExecutor();
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      String[] fields = line.split("\t");
      if (fields[0].equals("send")) {
        client.send(fields);
      } else {
        requests.execute(() -> client.reply(fields));
      }
    }
    System.exit(0);
  }

  private static Map<String, Object> buildConfig(String bootstrap, Map<String, Object> overrides) {
    Map<String, Object> config = new HashMap<>(overrides);
    config.put("bootstrap.servers", bootstrap);
    config.put("enable.metrics.push", false);
    return config;
  }

  private static void exitWithError(Throwable error) {
    error.printStackTrace();
    Runtime.getRuntime().halt(1);
  }

  private void send(String[] fields) {
    String value = fields.length > 4 ? fields[4] : null;
    var record = new ProducerRecord<>(fields[1], Integer.valueOf(fields[2]), fields[3], value);
    producer.send(record, (metadata, error) -> {
      if (error != null) {
        exitWithError(error);
      }
    });
  }

  private void reply(String[] fields) {
    try {
      System.out.println("response\t" + handleRequest(fields));
    } catch (Exception error) {
      System.out.println("error\t" + error.toString().replace('\n', ' '));
    }
  }

  private boolean handleRequest(String[] fields) throws Exception {
    switch (fields[0]) {
      case "create" -> {
        var settings = Arrays.stream(fields).skip(3).map(setting -> setting.split("="));
        var topic = new NewTopic(fields[1], Integer.parseInt(fields[2]), (short) -1);
        admin.createTopics(List.of(topic.configs(settings.collect(Collectors.toMap(pair -> pair[0], pair -> pair[1]))))).all().get();
      }
      case "grow" ->
          admin.createPartitions(Map.of(fields[1], NewPartitions.increaseTo(Integer.parseInt(fields[2])))).all().get();
      case "watch" -> IntStream.range(0, Integer.parseInt(fields[2])).forEach(partition -> watchedPartitions.add(new TopicPartition(fields[1], partition)));
      case "in-sync" -> {
        var names = admin.listTopics(new ListTopicsOptions().listInternal(true)).names().get();
        var topics = admin.describeTopics(names).allTopicNames().get().values().stream();
        return topics.flatMap(topic -> topic.partitions().stream()).allMatch(partition -> partition.isr().size() == partition.replicas().size());
      }
      case "read-all" -> {
        // These end offsets include open transactions.
        var latest = watchedPartitions.stream().collect(Collectors.toMap(partition -> partition, partition -> OffsetSpec.latest()));
        var endOffsets = admin.listOffsets(latest).all().get();
        return watchedPartitions.stream().allMatch(partition -> positions.getOrDefault(partition, -1L) >= endOffsets.get(partition).offset());
      }
      default -> throw new IllegalArgumentException("unknown request " + fields[0]);
    }
    return true;
  }

  private void consume(String bootstrap) {
    // auto.offset.reset=none would fail on a new partition. With "earliest", an unexpected reset shows as duplicates.
    Map<String, Object> overrides = Map.of("isolation.level", "read_committed", "auto.offset.reset", "earliest");
    try (var consumer = new KafkaConsumer<>(buildConfig(bootstrap, overrides), new StringDeserializer(), new StringDeserializer())) {
      while (true) {
        if (watchedPartitions.isEmpty()) {
          Thread.sleep(100);
          continue;
        }
        if (!consumer.assignment().equals(watchedPartitions)) {
          consumer.assign(Set.copyOf(watchedPartitions));
        }
        var lines = new StringBuilder();
        for (var record : consumer.poll(Duration.ofMillis(500))) {
          lines.append(String.join("\t", "record", record.topic(), "" + record.partition(), record.key(), record.value()));
          lines.append('\n');
        }
        System.out.print(lines);
        for (var partition : consumer.assignment()) {
          try {
            positions.put(partition, consumer.position(partition, Duration.ZERO));
          } catch (TimeoutException positionUnknown) {
            positions.remove(partition);
          }
        }
      }
    } catch (InterruptedException error) {
      exitWithError(error);
    }
  }
}
