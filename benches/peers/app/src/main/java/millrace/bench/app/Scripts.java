package millrace.bench.app;

import com.fasterxml.jackson.databind.JsonNode;
import com.schibsted.spt.data.jslt.Expression;
import com.schibsted.spt.data.jslt.Parser;
import java.io.IOException;
import java.io.Reader;
import java.io.StringReader;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.regex.MatchResult;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Compiles an app's scripts with the reference JSLT. */
final class Scripts {
  private static final Pattern IMPORT = Pattern.compile("\\bimport\\s*\"([^\"]+)\"");

  private final Path directory;
  private boolean usesKafkaVariable;

  Scripts(Path directory) {
    this.directory = directory;
  }

  /** Returns null if {@code config} is null. */
  Expression compile(JsonNode config) {
    if (config == null) {
      return null;
    }
    Reader source =
        switch (config.path("type").asText()) {
          case "jslt-inline" -> openSource(config.required("expression").asText());
          case "jslt-file" -> openFile(config.required("filename").asText());
          default -> throw App.createUnsupportedError("the expression type " + config.path("type"));
        };
    return new Parser(source)
        .withSource(config.path("filename").asText("inline"))
        .withResourceResolver(this::openFile)
        .withNamedModules(new HashMap<>(Map.of(Obfuscation.MODULE_NAME, Obfuscation.createModule())))
        .compile();
  }

  /** Whether a script compiled so far may read {@code $kafka}, which is otherwise not built. */
  boolean usesKafkaVariable() {
    return usesKafkaVariable;
  }

  private Reader openFile(String name) {
    try {
      String source = Files.readString(directory.resolve(name)).replaceFirst("^\uFEFF", "");
      return openSource(IMPORT.matcher(source).replaceAll(match -> Matcher.quoteReplacement(resolveImport(name, match))));
    } catch (IOException e) {
      throw new UncheckedIOException("cannot read the script " + name, e);
    }
  }

  /** Resolves an import relative to the importing file, whose name the JSLT library does not pass to its resolver. */
  private String resolveImport(String importer, MatchResult match) {
    Path sibling = Path.of(importer).resolveSibling(match.group(1)).normalize();
    return Files.exists(directory.resolve(sibling)) ? "import \"" + sibling + "\"" : match.group();
  }

  private Reader openSource(String source) {
    usesKafkaVariable |= source.contains("$kafka");
    return new StringReader(source);
  }
}
