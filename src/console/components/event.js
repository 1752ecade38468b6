// Renders events: bytes as text, highlighted JSON, and the position of a syntax error.

import { html } from "../lib/dom.js";
import { pluralize } from "../lib/format.js";
import { toSpacedTokens } from "../lib/json.js";

/** @import { Child, Data, StoredEvent } from "../types.d.ts" */

/** Longer text is truncated, because rendering it would slow the page. */
const MAX_CHARACTERS = 50_000;

/** @param {Data} data */
function toBytes(data) {
  if (typeof data === "string") return new TextEncoder().encode(data);
  return Uint8Array.from(atob(data.base64), (character) => character.charCodeAt(0));
}

/** Decodes `data` as UTF-8, and replaces invalid bytes with U+FFFD. @param {Data | null | undefined} data */
export function decodeText(data) {
  return typeof data === "string" ? data : data ? new TextDecoder().decode(toBytes(data)) : "null";
}

/** @param {StoredEvent} event */
export const getValueText = (event) => event.decoded ?? decodeText(event.raw);

/** @param {string} token @param {number} index @param {string[]} tokens */
function highlightToken(token, index, tokens) {
  if (/^[{}[\]:,]/.test(token)) return token;
  if (!token.startsWith('"')) return html("span", "literal", token);
  return html("span", tokens[index + 1] === ": " ? "key" : "string", token);
}

/** @param {Child[]} content */
export const createCodeBlock = (...content) => html("pre", { class: "code", tabindex: 0 }, content);

/** @param {string} text */
export function createJsonBlock(text) {
  const omittedCount = text.length - MAX_CHARACTERS;
  if (omittedCount <= 0) return createCodeBlock(toSpacedTokens(text)?.map(highlightToken) ?? text);
  return createCodeBlock(
    text.slice(0, MAX_CHARACTERS),
    html("span", "muted", ` … and ${pluralize(omittedCount, "more character")}`),
  );
}

/** @param {Data} raw @param {number} errorOffset */
function renderInvalidJson(raw, errorOffset) {
  const [bytes, decoder, contextBytes] = [toBytes(raw), new TextDecoder(), MAX_CHARACTERS / 2];
  const before = decoder.decode(bytes.subarray(Math.max(0, errorOffset - contextBytes), errorOffset));
  const [invalidCharacter = " ", ...after] = decoder.decode(bytes.subarray(errorOffset, errorOffset + contextBytes));
  const [leadingEllipsis, trailingEllipsis] = [
    errorOffset > contextBytes && "…",
    errorOffset + contextBytes < bytes.length && "…",
  ];
  return [
    createCodeBlock(leadingEllipsis, before, html("mark", {}, invalidCharacter), after.join(""), trailingEllipsis),
    html("p", "muted", `The JSON is invalid at the highlighted character, after ${pluralize(errorOffset, "byte")}.`),
  ];
}

/** @param {StoredEvent} event */
export function renderEventValue(event) {
  return event.raw !== null && event.brokenAt !== null
    ? renderInvalidJson(event.raw, event.brokenAt)
    : createJsonBlock(getValueText(event));
}

/** @param {StoredEvent} event */
export function renderKeyAndHeaders({ key, headers }) {
  const entries = headers.map(([name, value]) => ["Header", `${decodeText(name)}: ${decodeText(value)}`]);
  if (key !== null) entries.unshift(["Key", decodeText(key)]);
  const rows = entries.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]);
  return rows.length > 0 && html("dl", {}, rows);
}
