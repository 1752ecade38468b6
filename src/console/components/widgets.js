// UI components that several pages share.

import { toQueryString } from "../lib/api.js";
import { html, patchChildren } from "../lib/dom.js";
import { capitalize, formatError } from "../lib/format.js";
import { pollNow } from "../lib/poll.js";

/** @import { Child, Job, Query } from "../types.d.ts" */
/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */

const TOAST_DURATION_MS = 8000;
/** @type {Record<Job["state"], Tone>} */
const STATE_TONES = { RUNNING: "good", RESTARTING: "warn", CANCELED: "bad", FAILED: "bad", FINISHED: "plain" };

/** @param {string} page @param {Query} query */
export const buildHref = (page, query = {}) => `#/${page}${toQueryString(query)}`;

/** @param {Tone} tone @param {string} text */
export const createBadge = (tone, text) => html("span", `badge ${tone}`, text);

/** @param {Job | undefined} job */
export const createStateBadge = (job) =>
  job ? createBadge(STATE_TONES[job.state], capitalize(job.state.toLowerCase())) : createBadge("plain", "Not deployed");

/** @param {string} label @param {(event: Event) => unknown} onclick @param {string} [className] */
export const createButton = (label, onclick, className) =>
  html("button", { type: "button", class: className, onclick, "data-key": label }, label);

/** @param {string} label @param {string} value @param {string} caption @param {Tone} tone */
export const createTile = (label, value, caption, tone = "plain") =>
  html(
    "div",
    `card tile ${tone}`,
    html("span", "label", label),
    html("strong", {}, value),
    html("span", "muted", caption),
  );

/** @param {Child} title @param {Child} headingExtra @param {Child[]} body */
export const createCard = (title, headingExtra, ...body) =>
  html("section", "card", html("div", "heading", html("h2", {}, title), headingExtra), body);

/** @param {string} title @param {Child[]} body */
export const createEmptyState = (title, ...body) => html("div", "card empty-state", html("h2", {}, title), body);

export const createLoadingIndicator = () => html("p", "muted loading", "Loading…");

/** @param {unknown} error */
export const createErrorAlert = (error) => html("p", { class: "notice bad", role: "alert" }, formatError(error));

/** @param {Child[]} parts */
export const createHint = (...parts) => html("p", "muted", parts);

/**
 * A `#` prefix in `titles` marks a numeric, right-aligned column, and is not displayed.
 * @param {string[]} titles @param {Child[][]} rows
 */
export function createTable(titles, rows) {
  const columnClasses = titles.map((title) => (title.startsWith("#") ? "number" : undefined));
  const headerCells = titles.map((title, index) =>
    html("th", { scope: "col", class: columnClasses[index] }, title.replace("#", "")),
  );
  const bodyCells = rows.map((row) => row.map((cell, index) => html("td", { class: columnClasses[index] }, cell)));
  const rowElements = bodyCells.map((cells) => html("tr", {}, cells));
  return html(
    "div",
    "scroll-container",
    html("table", {}, html("thead", {}, html("tr", {}, headerCells)), html("tbody", {}, rowElements)),
  );
}

/** @param {string} label @param {string} text @param {number} rows */
export function createTextArea(label, text, rows) {
  const textArea = html("textarea", { "aria-label": label, rows, spellcheck: "false", autocapitalize: "off" });
  textArea.value = text;
  return textArea;
}

/** @param {Child} message */
export function showToast(message) {
  const toast = html("div", "card toast", message);
  document.querySelector("#toasts")?.replaceChildren(toast);
  setTimeout(() => toast.remove(), TOAST_DURATION_MS);
}

/**
 * Shows a confirmation dialog, which closes when the change succeeds and shows the error if it fails.
 * @param {{ title: string, body: Child, confirmLabel: string, isDanger?: boolean, extraButtons?: Child,
 *   applyChange: (status: Element) => Promise<Child> }} change `applyChange` returns the success message.
 */
export function confirmChange({ title, body, confirmLabel, isDanger, extraButtons, applyChange }) {
  const status = html("div", { "aria-live": "polite" });
  const onConfirm = async () => {
    actions.disabled = true;
    patchChildren(status, createHint("Working…"));
    try {
      showToast(await applyChange(status));
      dialog.close();
    } catch (error) {
      patchChildren(status, createErrorAlert(error));
      if (!dialog.open) showToast(createErrorAlert(error));
    }
    actions.disabled = false;
    pollNow();
  };
  const backButton = createButton("Back", () => dialog.close());
  const actions = html(
    "fieldset",
    "actions",
    backButton,
    extraButtons,
    createButton(confirmLabel, onConfirm, isDanger ? "danger" : "primary"),
  );
  const dialog = html("dialog", { class: "card", "aria-label": title }, html("h2", {}, title), body, status, actions);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}
