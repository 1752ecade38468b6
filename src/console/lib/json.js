// Formats JSON as text. Events are never converted to JavaScript values, which would round its numbers,
// reorder its keys and drop duplicate keys.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\]:,]|[^\s"{}[\]:,]+/g;
const MAX_INDENT_DEPTH = 40;

/** @param {string} token */
const getDepthChange = (token) => Number(token === "{" || token === "[") - Number(token === "}" || token === "]");

/** @param {string} text */
function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** @param {string} text @returns {string[] | null} The tokens, or null if `text` is not valid JSON. */
function tokenize(text) {
  return isJson(text) ? text.match(TOKEN) : null;
}

/** Removes whitespace. Invalid JSON is returned unchanged. @param {string} text */
export function minifyJson(text) {
  return tokenize(text)?.join("") ?? text;
}

/** Returns the tokens with their trailing whitespace, or null if `text` is not valid JSON. @param {string} text */
export function toSpacedTokens(text) {
  let depth = 0;
  const buildLineBreak = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT_DEPTH))}`;
  const spaced = tokenize(text)?.map((token, index, tokens) => {
    const [isOpeningBracket, isNextClosingBracket] = [
      getDepthChange(token) > 0,
      getDepthChange(tokens[index + 1] ?? "") < 0,
    ];
    depth += Number(isOpeningBracket) - Number(isNextClosingBracket);
    if (isOpeningBracket !== isNextClosingBracket || token === ",") return token + buildLineBreak();
    return token === ":" ? ": " : token;
  });
  return spaced ?? null;
}

/** Pretty-prints `text`. Invalid JSON is returned unchanged. @param {string} text */
export function indentJson(text) {
  return toSpacedTokens(text)?.join("") ?? text;
}

/** Parses a line of a stream, but leaves each member named `value` as its JSON text. @param {string} line */
export function parseWithRawValues(line) {
  /** @type {string[]} */
  const output = [];
  let [value, depth] = ["", 0];
  for (const token of line.match(TOKEN) ?? []) {
    if (output.at(-1) !== ":" || output.at(-2) !== '"value"') {
      output.push(token);
      continue;
    }
    value += token;
    depth += getDepthChange(token);
    if (depth === 0) {
      output.push(JSON.stringify(value));
      value = "";
    }
  }
  return JSON.parse(output.join(""));
}
