package millrace.bench.app;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.fasterxml.jackson.databind.node.TextNode;
import com.schibsted.spt.data.jslt.Function;
import com.schibsted.spt.data.jslt.Module;
import com.schibsted.spt.data.jslt.impl.ModuleImpl;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Base64;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.Map;
import java.util.function.UnaryOperator;
import java.util.regex.Pattern;

/** The functions of {@code ibm-bai-utils.jslt}, which every app can import. */
final class Obfuscation implements Function {
  static final String MODULE_NAME = "ibm-bai-utils.jslt";

  private final String name;
  private final UnaryOperator<String> obfuscate;
  private final Map<String, Pattern> patterns = new HashMap<>();

  private Obfuscation(String name, UnaryOperator<String> obfuscate) {
    this.name = name;
    this.obfuscate = obfuscate;
  }

  static Module createModule() {
    Map<String, Function> functions = new HashMap<>();
    Map.<String, UnaryOperator<String>>of(
            "obfuscate-stars-regex", Obfuscation::maskWithStars,
            "obfuscate-sha256-regex", Obfuscation::hashWithSha256,
            "obfuscate-base64-regex", text -> Base64.getEncoder().encodeToString(text.getBytes(UTF_8)))
        .forEach((name, obfuscate) -> functions.put(name, new Obfuscation(name, obfuscate)));
    return new ModuleImpl(functions);
  }

  @Override
  public String getName() {
    return name;
  }

  @Override
  public int getMinArguments() {
    return 2;
  }

  @Override
  public int getMaxArguments() {
    return 2;
  }

  @Override
  public JsonNode call(JsonNode input, JsonNode[] arguments) {
    return obfuscateTree(arguments[1], patterns.computeIfAbsent(arguments[0].asText(), Pattern::compile), false);
  }

  private JsonNode obfuscateTree(JsonNode value, Pattern keyPattern, boolean isUnderMatchingKey) {
    if (value.isObject()) {
      ObjectNode object = Json.MAPPER.createObjectNode();
      value.forEachEntry((key, member) -> object.set(key, obfuscateTree(member, keyPattern, isUnderMatchingKey || keyPattern.matcher(key).find())));
      return object;
    }
    if (value.isArray()) {
      ArrayNode array = Json.MAPPER.createArrayNode();
      value.forEach(item -> array.add(obfuscateTree(item, keyPattern, isUnderMatchingKey)));
      return array;
    }
    return isUnderMatchingKey && (value.isTextual() || value.isNumber()) ? TextNode.valueOf(obfuscate.apply(value.asText())) : value;
  }

  private static String maskWithStars(String text) {
    StringBuilder stars = new StringBuilder(text.length());
    text.codePoints().forEach(c -> stars.appendCodePoint(Character.isLetterOrDigit(c) ? '*' : c));
    return stars.toString();
  }

  private static String hashWithSha256(String text) {
    try {
      return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8)));
    } catch (NoSuchAlgorithmException e) {
      throw new IllegalStateException(e);
    }
  }
}
