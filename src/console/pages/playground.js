// The playground page, which evaluates a script against an event as the user types.

import { createCodeBlock, createJsonBlock } from "../components/event.js";
import {
  buildHref,
  createButton,
  createCard,
  createErrorAlert,
  createHint,
  createTextArea,
} from "../components/widgets.js";
import { post } from "../lib/api.js";
import { html, patchChildren } from "../lib/dom.js";
import { pluralize } from "../lib/format.js";
import { indentJson } from "../lib/json.js";

/** @import { Evaluation, PageContext } from "../types.d.ts" */

const DEBOUNCE_MS = 200;
const EXCERPT_CONTEXT_CHARACTERS = 60;
const LANGUAGES = { jslt: "JSLT", jq: "jq", jsonpath: "JSONPath" };
const ERROR_TITLES = {
  expression: "The script does not compile",
  event: "The event cannot be read",
  evaluation: "The script fails on this event",
};

/** @returns {{ type: string, event: string, scripts: Record<string, string> }} */
const createExample = () => ({
  type: "jslt",
  event: indentJson(
    '{"id":"order_1","status":"ORDER_DONE","items":[{"sku":"SKU-100","quantity":2,"priceCents":1250},{"sku":"SKU-200","quantity":1,"priceCents":8900}]}',
  ),
  scripts: {
    jslt: '{\n  "order": .id,\n  "skus": [for (.items) .sku],\n  "totalCents": sum([for (.items) .quantity * .priceCents])\n}',
    jq: "{\n  order: .id,\n  skus: [.items[].sku],\n  totalCents: (.items | map(.quantity * .priceCents) | add)\n}",
    jsonpath: "$.items[?@.quantity > 1].sku",
  },
});

/** The draft may contain a production event, so it is never written to browser storage. */
let draft = createExample();

export function resetDraft() {
  draft = createExample();
}

/** @param {string} event @param {string} [className] */
export function createPlaygroundButton(event, className) {
  const openPlayground = () => {
    draft.event = indentJson(event);
    location.assign(buildHref("playground"));
  };
  return createButton("Open in playground", openPlayground, className);
}

/** @param {string} text @param {number} line @param {number | null} column `line` and `column` are 1-based. */
function renderExcerpt(text, line, column) {
  const characters = [...(text.split("\n")[line - 1] ?? "")];
  if (column === null) return createCodeBlock(characters.join(""));
  const before = characters.slice(Math.max(0, column - 1 - EXCERPT_CONTEXT_CHARACTERS), column - 1).join("");
  return createCodeBlock(
    before,
    html("mark", {}, characters[column - 1] ?? " "),
    characters.slice(column, column + EXCERPT_CONTEXT_CHARACTERS).join(""),
  );
}

/** @param {Evaluation} evaluation @param {{ event: string, expression: string }} request */
function renderEvaluation({ results, error }, { event, expression }) {
  if (!error)
    return [results.length !== 1 && createHint(pluralize(results.length, "result")), results.map(createJsonBlock)];
  const { line, column } = error;
  const position = [line && `line ${line}`, column && `column ${column}`].filter(Boolean);
  return [
    html(
      "div",
      "notice bad",
      html("strong", {}, [ERROR_TITLES[error.in], ...position].join(", ")),
      html("p", {}, error.message),
    ),
    line !== null && renderExcerpt(error.in === "event" ? event : expression, line, column),
  ];
}

/** @param {PageContext} context */
export function showPlaygroundPage({ root, signal }) {
  const [eventTextArea, scriptTextArea] = [
    createTextArea("Event", draft.event, 18),
    createTextArea("Script", draft.scripts[draft.type] ?? "", 18),
  ];
  const options = Object.entries(LANGUAGES).map(([value, name]) =>
    html("option", { value, selected: value === draft.type }, name),
  );
  const languageSelect = html("select", { class: "align-end", "aria-label": "Language" }, options);
  const result = html("output", { class: "stack tight", "aria-label": "Result" });
  let [requestController, debounceTimer] = [new AbortController(), 0];

  const evaluate = async () => {
    requestController.abort();
    requestController = new AbortController();
    const requestSignal = AbortSignal.any([signal, requestController.signal]);
    const body = { type: draft.type, event: eventTextArea.value, expression: scriptTextArea.value };
    const rendered = await post("/expressions/eval", {}, { body, signal: requestSignal }).then(
      (response) => renderEvaluation(response, body),
      createErrorAlert,
    );
    if (!requestSignal.aborted) patchChildren(result, rendered);
  };
  const onInput = () => {
    draft.event = eventTextArea.value;
    draft.scripts[draft.type] = scriptTextArea.value;
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(evaluate, DEBOUNCE_MS);
  };
  eventTextArea.oninput = onInput;
  scriptTextArea.oninput = onInput;
  languageSelect.onchange = () => {
    draft.type = languageSelect.value;
    scriptTextArea.value = draft.scripts[draft.type] ?? "";
    evaluate();
  };
  root.append(
    html(
      "div",
      "heading",
      html("h1", {}, "Playground"),
      html("span", "muted", "Scripts run as in a job, and nothing is written."),
    ),
    html(
      "div",
      "columns playground",
      createCard("Event", null, eventTextArea),
      createCard("Script", languageSelect, scriptTextArea),
      createCard("Result", null, result),
    ),
  );
  evaluate();
}
