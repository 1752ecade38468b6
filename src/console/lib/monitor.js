// Polls the job list for all pages, and keeps a history of samples in this tab.

import { get } from "./api.js";
import { poll } from "./poll.js";

/** @import { Job } from "../types.d.ts" */
/** @typedef {{ time: number, job: Pick<Job, "counters" | "flows" | "lag">, errors: number }} JobSample */
/** @typedef {{ time: number, value: number }} Point */

const POLL_INTERVAL_SECONDS = 2;
const HISTORY_MS = 15 * 60_000;
/** Counters change only when a job commits, so a shorter window would give a noisy rate. */
const RATE_WINDOW_MS = 6000;

/**
 * The result of the last poll. `jobs` is undefined until the first response.
 * @type {{ jobs?: Job[], error?: unknown }}
 */
export const latestPoll = {};
/** @type {Map<string, JobSample[]>} */
let samplesByJid = new Map();
const updateEvents = new EventTarget();

/** @param {Job} job @param {"skipped" | "deadLettered"} counterName */
const sumOverSubTopologies = (job, counterName) =>
  [job.counters, job.contexts, job.outbox, job.retries].reduce(
    (sum, counters) => sum + (counters?.[counterName] ?? 0),
    0,
  );

/** @param {Job} job */
export const countDeadLetters = (job) => sumOverSubTopologies(job, "deadLettered");

/** @param {Job} job */
export const countErrors = (job) => sumOverSubTopologies(job, "skipped") + countDeadLetters(job);

/** @param {Job[]} jobs */
function recordSamples(jobs) {
  const time = Date.now();
  const updatedEntries = jobs.map((job) => {
    const retained = (samplesByJid.get(job.jid) ?? []).filter((sample) => sample.time > time - HISTORY_MS);
    const { counters, flows, lag } = job;
    return /** @type {const} */ ([
      job.jid,
      retained.concat({ time, job: { counters, flows, lag }, errors: countErrors(job) }),
    ]);
  });
  samplesByJid = new Map(updatedEntries);
}

/** @param {AbortSignal} signal */
export function watchJobs(signal) {
  /** @param {typeof latestPoll} update */
  const publish = (update) => {
    Object.assign(latestPoll, update);
    updateEvents.dispatchEvent(new Event("update"));
  };
  const fetchJobs = async () => {
    const { jobs } = await get("/processing/jobs/list");
    if (signal.aborted) return;
    recordSamples(jobs);
    publish({ jobs, error: undefined });
  };
  publish({ jobs: undefined, error: undefined });
  poll(POLL_INTERVAL_SECONDS, signal, fetchJobs, (error) => publish({ error }));
}

/** Calls `render` now and after each poll. @param {AbortSignal} signal @param {() => void} render */
export function subscribeToJobs(signal, render) {
  updateEvents.addEventListener("update", render, { signal });
  render();
}

/**
 * The per-second rate of a counter at each sample.
 * @param {Job} job @param {(sample: JobSample) => number} getCounter @returns {Point[]}
 */
export function computeRates(job, getCounter) {
  const samples = samplesByJid.get(job.jid) ?? [];
  let windowStartIndex = 0;
  return samples.flatMap((sample) => {
    while ((samples[windowStartIndex + 1]?.time ?? Infinity) <= sample.time - RATE_WINDOW_MS) windowStartIndex += 1;
    const windowStart = samples[windowStartIndex] ?? sample;
    const seconds = (sample.time - windowStart.time) / 1000;
    // A counter decreases when a server restart resets it.
    return seconds < 1
      ? []
      : { time: sample.time, value: Math.max(0, getCounter(sample) - getCounter(windowStart)) / seconds };
  });
}

/** @param {Job} job */
export const computeReadRates = (job) => computeRates(job, (sample) => sample.job.counters.read);

/** @param {Job} job */
export const computeErrorRates = (job) => computeRates(job, (sample) => sample.errors);

/** @param {Job} job @returns {Point[]} */
export const getLagHistory = (job) =>
  (samplesByJid.get(job.jid) ?? []).map(({ time, job }) => ({ time, value: job.lag }));
