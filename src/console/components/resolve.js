// Dry-runs, replays and discards dead letters, and reports the result.

import { readStream } from "../lib/api.js";
import { html, patchChildren } from "../lib/dom.js";
import { formatInteger, pluralize } from "../lib/format.js";
import { createJsonBlock, decodeText } from "./event.js";
import { confirmChange, createButton, createErrorAlert, createHint, createTextArea } from "./widgets.js";

/** @import { Query, ResolutionCounts } from "../types.d.ts" */

/**
 * @param {"replay" | "discard"} action @param {Query} query @param {Element} status @param {unknown} [body]
 * @returns {Promise<ResolutionCounts>}
 */
export function resolveDeadLetters(action, query, status, body) {
  /** @param {number} done @param {number} total */
  const onProgress = (done, total) =>
    patchChildren(status, createHint(`${formatInteger(done)} of ${formatInteger(total)}…`));
  return readStream("POST", `/processing/dead-letters/${action}`, query, { body, onProgress });
}

/** @param {ResolutionCounts} result @param {boolean} isDryRun */
export function renderResolutionCounts(result, isDryRun = false) {
  /** @type {[number, string, string][]} */
  const counts = [
    [result.delivered, "delivered", "would pass"],
    [result.filtered, "filtered", "would be filtered"],
    [result.failedAgain, "failed again", "would fail again"],
    [result.discarded, "discarded", "would be discarded"],
    [result.alreadyResolved, "resolved already", "resolved already"],
    [result.left, "left unresolved", "would be left unresolved"],
  ];
  const outcomes = counts
    .filter(([count]) => count > 0)
    .map(([count, pastLabel, dryRunLabel]) => `${formatInteger(count)} ${isDryRun ? dryRunLabel : pastLabel}`);
  const details = [
    ...result.causes.map((cause) => `${cause.code} at ${cause.uid}: ${cause.message}`),
    ...result.leftBecause.map(({ count, reason }) => `${formatInteger(count)} left: ${reason}`),
    ...(result.uncertain > 0
      ? [`For ${formatInteger(result.uncertain)}, the result depends on a destination or a stored summary.`]
      : []),
  ];
  return html(
    "div",
    `notice ${result.failedAgain + result.left > 0 ? "warn" : "good"}`,
    html("strong", {}, outcomes.join(", ") || "No matching dead letters are left"),
    details.map((detail) => html("p", {}, detail)),
  );
}

/**
 * Replays the dead letters without writing anything, and shows the result in `status`.
 * @param {Query} query @param {Element} status @param {unknown} [body]
 */
export async function dryRunReplay(query, status, body) {
  try {
    const result = await resolveDeadLetters("replay", { ...query, "dry-run": true }, status, body);
    const outputs = result.outputs.map(({ egress, raw }) => [
      html("h3", {}, `${egress} would get`),
      createJsonBlock(decodeText(raw)),
    ]);
    patchChildren(status, renderResolutionCounts(result, true), outputs);
  } catch (error) {
    patchChildren(status, createErrorAlert(error));
  }
}

/** @param {Query} query @param {number} count */
export function confirmReplay(query, count) {
  const [fixTextArea, dryRunResult] = [
    createTextArea("Fix", "", 3),
    html("div", { class: "stack tight", "aria-live": "polite" }),
  ];
  fixTextArea.placeholder = '{"total": number(replace(.total, ",", ".")), *: .}';
  const buildQuery = () => ({ ...query, fix: fixTextArea.value.trim() || undefined });
  confirmChange({
    title: `Replay ${pluralize(count, "dead letter")}?`,
    body: [
      html("p", {}, "Each runs through the deployed version once. One that fails again stays a dead letter."),
      html("label", {}, "Fix each event with JSLT first (optional)", fixTextArea),
      dryRunResult,
    ],
    extraButtons: createButton("Try", () => dryRunReplay(buildQuery(), dryRunResult)),
    confirmLabel: "Replay",
    applyChange: async (status) => renderResolutionCounts(await resolveDeadLetters("replay", buildQuery(), status)),
  });
}

/** @param {Query} query @param {number} count @param {() => void} [onDone] */
export function confirmDiscard(query, count, onDone) {
  confirmChange({
    title: `Discard ${pluralize(count, "dead letter")}?`,
    body: html("p", {}, "A discarded event is never delivered. This cannot be undone."),
    confirmLabel: "Discard",
    isDanger: true,
    applyChange: async (status) => {
      const result = await resolveDeadLetters("discard", query, status);
      onDone?.();
      return renderResolutionCounts(result);
    },
  });
}
