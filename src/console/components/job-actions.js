// Buttons that change a job, each with a confirmation dialog.

import { post } from "../lib/api.js";
import { html } from "../lib/dom.js";
import { confirmChange, createButton } from "./widgets.js";

/** @import { Job, Query } from "../types.d.ts" */

/** Posts the change, and returns a message with the resulting job state. @param {string} path @param {Query} query */
export async function changeJob(path, query) {
  /** @type {{ job: Job }} */
  const { job } = await post(path, query);
  const stateMessage = `${job.name} is ${job.state.toLowerCase()}`;
  return job.error ? `${stateMessage}: ${job.error}` : `${stateMessage}.`;
}

/** @param {string} name */
export function createCancelButton(name) {
  const change = {
    title: `Cancel ${name}?`,
    body: html(
      "p",
      {},
      "It stops at a commit and keeps its committed offsets. Events wait in their topics until you resume it.",
    ),
    confirmLabel: "Cancel the job",
    isDanger: true,
    applyChange: () => changeJob("/processing/jobs/cancel", { name }),
  };
  return createButton("Cancel job", () => confirmChange(change));
}

/** @param {string} name */
export function createResumeButton(name) {
  const change = {
    title: `Resume ${name}?`,
    body: html("p", {}, "It resumes from its committed offsets. If an event canceled it, that event is retried."),
    confirmLabel: "Resume",
    applyChange: () => changeJob("/processing/jobs/resume", { name }),
  };
  return createButton("Resume", () => confirmChange(change));
}

/**
 * @param {string} name @param {number} version @param {number | null} deployedVersion
 * @param {{ className?: string, hasShortLabel?: boolean }} options
 */
export function createDeployButton(name, version, deployedVersion, { className, hasShortLabel } = {}) {
  const isRollback = version < (deployedVersion ?? 0);
  const confirmLabel = isRollback ? "Roll back" : "Deploy";
  const label = `${confirmLabel}${isRollback ? " to" : ""} version ${version}`;
  const change = {
    title: `${label} of ${name}?`,
    body: html("p", {}, "The job resumes from its committed offsets with this version. Earlier outputs do not change."),
    confirmLabel,
    applyChange: () => changeJob("/processing/apps/deploy", { name, version }),
  };
  return createButton(hasShortLabel ? confirmLabel : label, () => confirmChange(change), className);
}
