package millrace.bench.app;

import com.fasterxml.jackson.databind.JsonNode;
import com.schibsted.spt.data.jslt.Expression;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;

/**
 * A compiled app directory. It has Kafka ingresses and egresses and JSLT scripts; any other feature is
 * rejected by name, since a peer that ignored it would do less work than Millrace. {@link Operation} implements contexts.
 */
public record App(
    List<Ingress> ingresses, Set<String> outputTopics, ErrorMode errorMode, String deadLetterTopic, boolean readsKafka,
    boolean stateful) {

  public enum ErrorMode { LOG_ERROR_AND_CANCEL_JOB, LOG_ERROR_AND_SKIP_EVENT, LOG_ERROR_AND_USE_DLQ }

  /** The uid and the scripts of an ingress or egress. A script that is not configured is null. */
  public record NodeScripts(String uid, Expression selector, Expression transformer) {}

  public record Ingress(String topic, NodeScripts scripts, List<Egress> egresses) {}

  public record Egress(String name, String topic, NodeScripts scripts, Expression key, boolean keepsKey, boolean keepsHeaders) {}

  private static final Set<String> APP_KEYS = Set.of("$schema", "description", "ingresses", "egresses", "settings", "contexts");
  private static final Set<String> INGRESS_KEYS =
      Set.of("uid", "description", "type", "topic", "selector", "transformer", "egressRefs", "timestampPath");
  private static final Set<String> EGRESS_KEYS =
      Set.of("uid", "name", "description", "type", "topic", "selector", "transformer", "enabled", "kind", "key", "headers");

  public static App load(String directory) throws IOException {
    JsonNode config = readConfig(directory);
    rejectUnknownKeys(config, APP_KEYS);
    Scripts scripts = new Scripts(Path.of(directory));

    List<Egress> egresses = new ArrayList<>();
    Set<String> outputTopics = new TreeSet<>();
    String deadLetterTopic = null;
    for (JsonNode egress : config.path("egresses")) {
      if (!egress.path("enabled").asBoolean(true)) {
        continue;
      }
      String topic = readTopic(egress, EGRESS_KEYS);
      outputTopics.add(topic);
      if (egress.path("kind").asText().equals("deadLetterQueue")) {
        deadLetterTopic = topic;
      } else {
        egresses.add(buildEgress(egress, topic, scripts));
      }
    }

    List<Ingress> ingresses = new ArrayList<>();
    for (JsonNode ingress : config.path("ingresses")) {
      List<Egress> targets = egresses.stream().filter(egress -> isReferenced(ingress, egress)).toList();
      ingresses.add(new Ingress(readTopic(ingress, INGRESS_KEYS), compileScripts(ingress, scripts), targets));
    }
    String mode = config.at("/settings/deserializationErrorMode").asText(ErrorMode.LOG_ERROR_AND_CANCEL_JOB.name());
    boolean stateful = !config.path("contexts").isEmpty();
    return new App(ingresses, outputTopics, ErrorMode.valueOf(mode), deadLetterTopic, scripts.usesKafkaVariable(), stateful);
  }

  static JsonNode readConfig(String directory) throws IOException {
    return Json.read(Files.readAllBytes(Path.of(directory, "processing-conf.json")));
  }

  public List<String> inputTopics() {
    return ingresses.stream().map(Ingress::topic).distinct().toList();
  }

  private static Egress buildEgress(JsonNode config, String topic, Scripts scripts) {
    JsonNode key = config.path("key");
    return new Egress(
        config.path("name").asText(),
        topic,
        compileScripts(config, scripts),
        key.isObject() ? scripts.compile(key) : null,
        !key.asText().equals("drop"),
        !config.path("headers").asText().equals("drop"));
  }

  private static NodeScripts compileScripts(JsonNode config, Scripts scripts) {
    return new NodeScripts(
        config.path("uid").asText(), scripts.compile(config.get("selector")), scripts.compile(config.get("transformer")));
  }

  private static boolean isReferenced(JsonNode ingress, Egress egress) {
    JsonNode refs = ingress.get("egressRefs");
    return refs == null || refs.valueStream().anyMatch(ref -> ref.asText().equals(egress.name()));
  }

  private static String readTopic(JsonNode config, Set<String> allowedKeys) {
    if (!config.path("type").asText().equals("kafka")) {
      throw createUnsupportedError("the type " + config.path("type"));
    }
    rejectUnknownKeys(config, allowedKeys);
    return config.required("topic").asText();
  }

  private static void rejectUnknownKeys(JsonNode config, Set<String> allowedKeys) {
    for (var member : config.properties()) {
      boolean isEmptyArray = member.getValue().isArray() && member.getValue().isEmpty();
      if (!allowedKeys.contains(member.getKey()) && !isEmptyArray) {
        throw createUnsupportedError("\"" + member.getKey() + "\"");
      }
    }
  }

  static IllegalArgumentException createUnsupportedError(String feature) {
    return new IllegalArgumentException(
        "the peers run stateless JSLT apps from Kafka to Kafka, and this app uses " + feature);
  }
}
