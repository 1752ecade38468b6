// The card of a job with an error: the cause, the failed event, and the recovery actions.

import { get, hasErrorCode } from "../lib/api.js";
import { html } from "../lib/dom.js";
import { formatCoordinates, formatTimestamp } from "../lib/format.js";
import { createPlaygroundButton } from "../pages/playground.js";
import { getValueText, renderEventValue, renderKeyAndHeaders } from "./event.js";
import { changeJob, createDeployButton, createResumeButton } from "./job-actions.js";
import { buildHref, confirmChange, createButton, createErrorAlert, createHint, createStateBadge } from "./widgets.js";

/** @import { App, Child, Job, StoredEvent, PageContext } from "../types.d.ts" */
/** @typedef {{ event?: StoredEvent, error?: unknown }} FailedEventLookup */

const FAILED_EVENT_PATH = "/processing/jobs/failed-event";
const LOOKUP_RETRY_DELAY_MS = 30_000;

/** @param {string} name @param {StoredEvent} event */
function createSkipButton(name, event) {
  const applyChange = async () => {
    if (formatCoordinates(await get(FAILED_EVENT_PATH, { name })) !== formatCoordinates(event)) {
      throw new Error("another event has stopped the job since; go back and look at that one");
    }
    return changeJob("/processing/jobs/resume", { name, "skip-failed": true });
  };
  const body = html(
    "p",
    {},
    `The event at ${formatCoordinates(event)} is never delivered, and leaves no dead letter. The job resumes after it.`,
  );
  return createButton("Skip this event", () =>
    confirmChange({ title: "Skip this event?", body, confirmLabel: "Skip and resume", isDanger: true, applyChange }),
  );
}

/** @param {Job} job @param {App | undefined} app @param {StoredEvent | undefined} event */
function renderRecoveryActions({ name, state, version }, app, event) {
  const latestVersion = app?.latestVersion ?? version;
  const previousVersion = app?.previousVersion ?? null;
  return [
    html(
      "div",
      "actions",
      latestVersion > version && createDeployButton(name, latestVersion, version, { className: "primary" }),
      event && createSkipButton(name, event),
      state === "CANCELED" && createResumeButton(name),
      previousVersion !== null && createDeployButton(name, previousVersion, version),
      event && createPlaygroundButton(getValueText(event)),
    ),
    createHint("Or fix the app, and deploy it with ", html("code", {}, "processing-app apply"), "."),
  ];
}

/** @param {Job} job @param {App | undefined} app @param {FailedEventLookup} lookup @param {boolean} isAdmin */
function renderErrorCard(job, app, { event, error }, isAdmin) {
  const isRetrying = job.state === "RESTARTING";
  const recoveryActions = isAdmin
    ? renderRecoveryActions(job, app, event)
    : createHint("An admin can look into it and start it again.");
  const title = html("h2", {}, html("a", { href: buildHref("app", { name: job.name }) }, job.name));
  const cause = [
    html("h3", {}, "Cause"),
    html("p", "cause", job.error),
    job.errorDetail && html("p", "cause muted", "Detail: ", html("code", {}, job.errorDetail)),
  ];
  const failedEvent = event
    ? [renderEventValue(event), renderKeyAndHeaders(event)]
    : Boolean(error) && createErrorAlert(error);
  return html(
    "section",
    {
      class: `card job-error ${isRetrying ? "warn" : "bad"}`,
      "data-key": job.jid,
      "aria-label": `Error in ${job.name}`,
    },
    html("div", "heading", title, createStateBadge(job), html("span", "muted", `since ${formatTimestamp(job.since)}`)),
    html(
      "div",
      "columns",
      html(
        "div",
        "stack tight",
        cause,
        html("h3", {}, "Actions"),
        isRetrying ? createHint("It retries automatically, and skips no event.") : recoveryActions,
      ),
      failedEvent &&
        html(
          "div",
          "stack tight",
          html("h3", {}, event ? `The event at ${formatCoordinates(event)}` : "The event"),
          failedEvent,
        ),
    ),
  );
}

/**
 * Returns a function that renders the cards. It fetches each failed event once, and then calls `rerender`.
 * @param {PageContext} context @param {() => void} rerender @returns {(jobs: Job[], apps: App[]) => Child}
 */
export function createErrorCardRenderer({ isAdmin }, rerender) {
  /**
   * The failed-event lookups, keyed by jid.
   * @type {Map<string, FailedEventLookup & { since: string, retryAt: number }>}
   */
  const lookups = new Map();
  /** @param {Job} job @returns {FailedEventLookup} */
  const getLookup = ({ jid, name, since, state }) => {
    if (!isAdmin || state !== "CANCELED") return {};
    const cached = lookups.get(jid);
    if (cached?.since === since && Date.now() < cached.retryAt) return cached;
    const pending = { since, retryAt: Infinity };
    lookups.set(jid, pending);
    // The error code `conflict` means that the cancellation was not caused by an event.
    get(FAILED_EVENT_PATH, { name })
      .then(
        (event) => Object.assign(pending, { event }),
        (error) =>
          hasErrorCode(error, "conflict") ||
          Object.assign(pending, { error, retryAt: Date.now() + LOOKUP_RETRY_DELAY_MS }),
      )
      .then(rerender);
    return {};
  };
  return (jobs, apps) =>
    jobs
      .filter((job) => job.error !== null)
      .map((job) =>
        renderErrorCard(
          job,
          apps.find((app) => app.name === job.name),
          getLookup(job),
          isAdmin,
        ),
      );
}
