package millrace.bench.driver;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import millrace.bench.app.App;
import millrace.bench.app.Json;
import millrace.bench.app.Operation;

/**
 * The harness's Kafka client. It stays up for a whole benchmark, so that it is warm and compiles nothing while an
 * engine is measured. Each stdin line is a request, whose last response line has "result" or "error".
 */
public final class Main {
  private final Cluster cluster;
  private Events events;
  private Orders orders;

  private Main(Cluster cluster) {
    this.cluster = cluster;
  }

  public static void main(String[] args) throws Exception {
    Main driver = new Main(new Cluster(args[0]));
    BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line; (line = requests.readLine()) != null; ) {
      try {
        writeResponse("result", driver.handleRequest(Json.MAPPER.readTree(line)));
      } catch (Exception e) {
        writeResponse("error", e instanceof IllegalArgumentException ? e.getMessage() : e.toString());
      }
    }
  }

  private Object handleRequest(JsonNode request) throws Exception {
    String topic = request.path("topic").asText();
    List<String> topics = request.path("topics").valueStream().map(JsonNode::asText).toList();
    long count = request.path("count").asLong();
    App app = request.has("app") ? App.load(request.get("app").asText()) : null;
    switch (request.required("do").asText()) {
      case "create" -> cluster.createTopics(topics, request.required("partitions").asInt());
      case "delete" -> cluster.deleteTopics(topics);
      case "open" -> events = Events.read(Path.of(request.required("file").asText()), request.required("keyed").asBoolean());
      case "load" -> Backlog.load(cluster, events, topic, count);
      case "follow" ->
          Progress.trackCommits(
              cluster, request.required("group").asText(), topic, count, request.required("pid").asLong(), eventCount -> writeResponse("read", eventCount));
      case "open-orders" -> orders = new Orders(events);
      case "round" ->
          Rounds.run(cluster, orders, Json.MAPPER.treeToValue(request.required("round"), Rounds.Round.class), eventCount -> writeResponse("read", eventCount));
      case "expect-summaries" -> {
        List<Long> ends = request.required("ends").valueStream().map(JsonNode::asLong).toList();
        return Rounds.computeExpected(Operation.load(request.required("app").asText()), orders, ends);
      }
      case "digest-summaries" -> {
        return Rounds.computeOutputDigest(cluster, topic);
      }
      case "profile" -> {
        return Reference.measureProfile(app, events);
      }
      case "expect" -> {
        return Reference.computeExpectedDigests(cluster, app, events, count);
      }
      case "digest" -> {
        return cluster.computeDigests(app.outputTopics());
      }
      case "digest-lines" -> {
        return Digest.ofLines(Path.of(request.required("file").asText()));
      }
      case "latency" -> {
        return Latency.measure(cluster, app, events, Json.MAPPER.treeToValue(request.required("load"), Latency.LoadSpec.class));
      }
      default -> throw new IllegalArgumentException("unknown request " + request);
    }
    return true;
  }

  private static void writeResponse(String kind, Object value) {
    try {
      System.out.writeBytes(Json.MAPPER.writeValueAsBytes(Map.of(kind, value)));
      System.out.println();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
