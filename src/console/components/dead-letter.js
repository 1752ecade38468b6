// The detail view of a dead letter, with buttons to edit, dry-run, replay or discard it.

import { get } from "../lib/api.js";
import { html, patchChildren } from "../lib/dom.js";
import { formatCoordinates, formatTimestamp, pluralize } from "../lib/format.js";
import { indentJson, minifyJson } from "../lib/json.js";
import { pollNow } from "../lib/poll.js";
import { createPlaygroundButton } from "../pages/playground.js";
import { createCodeBlock, getValueText, renderEventValue, renderKeyAndHeaders } from "./event.js";
import { confirmDiscard, dryRunReplay, renderResolutionCounts, resolveDeadLetters } from "./resolve.js";
import {
  createBadge,
  createButton,
  createCard,
  createErrorAlert,
  createHint,
  createLoadingIndicator,
  createTextArea,
} from "./widgets.js";

/** @import { Child, DeadLetterDetail } from "../types.d.ts" */

const STATUS_BADGE_FACTORIES = {
  unresolved: () => createBadge("warn", "Unresolved"),
  delivered: () => createBadge("good", "Replayed"),
  filtered: () => createBadge("good", "Replayed and filtered"),
  failedAgain: () => createBadge("bad", "Failed again"),
  discarded: () => createBadge("plain", "Discarded"),
};

/** @param {DeadLetterDetail} deadLetter */
function renderScript({ script, source, version }) {
  const lines = source.map(([lineNumber, text]) => {
    const className = script?.endsWith(`:${lineNumber}`) ? "line failing" : "line";
    return html("span", className, html("span", "muted", String(lineNumber).padStart(3), "  "), text);
  });
  return (
    lines.length > 0 && [
      html("h3", {}, `${script} in version ${version}`),
      html("div", "script", createCodeBlock(lines)),
    ]
  );
}

/**
 * @param {DeadLetterDetail} deadLetter @param {string} appName @param {Element} valueContainer
 * @param {Element} status @param {(actionResult?: Child) => void} reload
 */
function renderActions(deadLetter, appName, valueContainer, status, reload) {
  const query = { name: appName, id: deadLetter.id };
  const textArea = createTextArea("Event", indentJson(getValueText(deadLetter)), 12);
  const originalText = textArea.value;
  // An event that was not edited is replayed byte for byte.
  const buildEdits = () =>
    textArea.value === originalText
      ? undefined
      : { deadLetters: [{ id: deadLetter.id, raw: minifyJson(textArea.value) }] };
  const editButton = createButton("Edit", () => {
    valueContainer.replaceChildren(textArea);
    editButton.remove();
    textArea.focus();
  });
  const replay = async () => {
    buttons.disabled = true;
    await resolveDeadLetters("replay", query, status, buildEdits()).then(
      (result) => reload(renderResolutionCounts(result)),
      (error) => patchChildren(status, createErrorAlert(error)),
    );
    buttons.disabled = false;
    pollNow();
  };
  const buttons = html(
    "fieldset",
    "actions",
    editButton,
    createButton("Try", () => dryRunReplay(query, status, buildEdits())),
    createButton("Replay", replay, "primary"),
    createButton("Discard", () => confirmDiscard(query, 1, reload)),
    createPlaygroundButton(getValueText(deadLetter), "quiet align-end"),
  );
  return buttons;
}

/**
 * @param {Element} root @param {string} appName @param {string} id
 * @param {Child} [actionResult] The result of the last replay of the dead letter.
 */
export async function showDeadLetter(root, appName, id, actionResult) {
  // Each call has its own container, so a late response cannot overwrite a dead letter that was opened later.
  const container = html("div", { tabindex: -1 }, createLoadingIndicator());
  root.replaceChildren(container);
  /** @type {DeadLetterDetail} */
  let deadLetter;
  try {
    deadLetter = await get("/processing/dead-letters/show", { name: appName, id });
  } catch (error) {
    return patchChildren(container, actionResult, createErrorAlert(error));
  }
  const valueContainer = html("div", "stack tight", renderEventValue(deadLetter));
  const status = html("div", { class: "stack tight", "aria-live": "polite" }, actionResult);
  const reload = (/** @type {Child} */ actionResult) =>
    container.isConnected && showDeadLetter(root, appName, id, actionResult);
  const replaysSuffix = deadLetter.replays > 0 ? `, after ${pluralize(deadLetter.replays, "replay")}` : "";
  const detailCard = createCard(
    `Dead letter ${id.slice(0, 8)}`,
    STATUS_BADGE_FACTORIES[deadLetter.standing](),
    createHint(
      `Read at ${formatCoordinates(deadLetter)}. Failed at ${deadLetter.uid} on ${formatTimestamp(deadLetter.time)}${replaysSuffix}.`,
    ),
    html("p", "notice bad", deadLetter.message),
    renderScript(deadLetter),
    html("h3", {}, deadLetter.isPointer ? "Pointer to the event, which its topic no longer holds" : "Event"),
    valueContainer,
    renderKeyAndHeaders(deadLetter),
    deadLetter.standing === "unresolved" && renderActions(deadLetter, appName, valueContainer, status, reload),
    status,
  );
  container.replaceChildren(detailCard);
  container.focus();
}
