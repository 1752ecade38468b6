// The overview page of all jobs.

import { renderAreaPlot } from "../components/chart.js";
import { createErrorCardRenderer } from "../components/job-error.js";
import {
  buildHref,
  createEmptyState,
  createHint,
  createLoadingIndicator,
  createStateBadge,
  createTable,
  createTile,
} from "../components/widgets.js";
import { get } from "../lib/api.js";
import { html, patchChildren } from "../lib/dom.js";
import { formatAge, formatCompact, formatDuration, formatInteger, pluralize } from "../lib/format.js";
import {
  computeErrorRates,
  computeReadRates,
  countDeadLetters,
  countErrors,
  latestPoll,
  subscribeToJobs,
} from "../lib/monitor.js";
import { poll } from "../lib/poll.js";

/** @import { App, Child, Job, PageContext } from "../types.d.ts" */

const APPS_POLL_SECONDS = 30;
const COLUMNS = ["Job", "State", "", "#Events/s", "#Read", "#Lag", "#Errors"];
const FIRST_APP_COMMANDS = `management-cli processing-app init --directory=my-app
management-cli processing-app apply --name=my-app --directory=my-app`;

/**
 * @param {Job[]} jobs
 * @param {(job: Job) => number | undefined} getValue Returns undefined while the value is unknown.
 */
function sumOverJobs(jobs, getValue) {
  const knownValues = jobs.flatMap((job) => getValue(job) ?? []);
  return knownValues.length > 0 ? knownValues.reduce((sum, value) => sum + value) : undefined;
}

/** @param {Job[]} jobs */
function renderTiles(jobs) {
  const runningCount = jobs.filter((job) => job.state === "RUNNING").length;
  const jobErrorCount = jobs.filter((job) => job.error !== null).length;
  const maxLagSeconds = Math.max(0, ...jobs.map((job) => job.lagSeconds ?? 0));
  const errorRate = sumOverJobs(jobs, (job) => computeErrorRates(job).at(-1)?.value);
  const attentionCaption = jobErrorCount
    ? `${jobErrorCount} ${jobErrorCount === 1 ? "needs" : "need"} attention`
    : "none needs attention";
  return html(
    "div",
    "tiles",
    createTile("Jobs running", `${runningCount} of ${jobs.length}`, attentionCaption, jobErrorCount ? "bad" : "plain"),
    createTile(
      "Events per second",
      formatCompact(sumOverJobs(jobs, (job) => computeReadRates(job).at(-1)?.value)),
      `${formatCompact(sumOverJobs(jobs, (job) => job.counters.read))} read in all`,
    ),
    createTile(
      "Lag",
      formatCompact(sumOverJobs(jobs, (job) => job.lag)),
      maxLagSeconds ? `the oldest has waited ${formatDuration(maxLagSeconds)}` : "events waiting",
    ),
    createTile(
      "Errors per second",
      formatCompact(errorRate),
      `${formatCompact(sumOverJobs(jobs, countErrors))} in all`,
      errorRate ? "warn" : "plain",
    ),
  );
}

/** @param {Child} content @param {Child} caption */
const renderCell = (content, caption) => [html("div", {}, content), html("small", "muted", caption)];

/** @param {string} name @param {number | null} version */
const renderNameCell = (name, version) =>
  renderCell(
    html("a", { class: "name", href: buildHref("app", { name }) }, name),
    version ? `version ${version}` : "no files yet",
  );

/** @param {Job} job @returns {Child[]} */
function renderJobRow(job) {
  const [rates, errorCount] = [computeReadRates(job), countErrors(job)];
  const deadLettersLink = html("a", { href: buildHref("dead-letters", { name: job.name }) }, "dead letters");
  return [
    renderNameCell(job.name, job.version),
    renderCell(createStateBadge(job), `for ${formatAge(job.since)}`),
    renderAreaPlot(rates, "sparkline"),
    renderCell(formatCompact(rates.at(-1)?.value), ""),
    renderCell(
      formatInteger(job.counters.read),
      job.missed > 0 && `${pluralize(job.missed, "event")} lost to retention`,
    ),
    renderCell(formatInteger(job.lag), Boolean(job.lagSeconds) && `${formatDuration(job.lagSeconds ?? 0)} behind`),
    renderCell(formatInteger(errorCount), countDeadLetters(job) > 0 ? deadLettersLink : errorCount > 0 && "skipped"),
  ];
}

/** @param {PageContext} context */
export function showJobsPage(context) {
  /** @type {App[]} */
  let apps = [];
  const render = () => {
    const { jobs, error } = latestPoll;
    if (!jobs) return patchChildren(context.root, !error && createLoadingIndicator());
    const undeployedApps = apps.filter((app) => !jobs.some((job) => job.name === app.name));
    const rows = [
      ...jobs.toSorted((a, b) => Number(b.error !== null) - Number(a.error !== null)).map(renderJobRow),
      ...undeployedApps.map((app) => [
        renderNameCell(app.name, app.latestVersion),
        createStateBadge(undefined),
        "",
        "",
        "",
        "",
        "",
      ]),
    ];
    const overview = [
      jobs.length > 0 && renderTiles(jobs),
      html("section", "card jobs", createTable(COLUMNS, rows)),
      renderErrorCards(jobs, apps),
    ];
    const welcome = createEmptyState(
      "No apps yet",
      createHint("Start one, and it shows up here."),
      html("pre", "code", FIRST_APP_COMMANDS),
    );
    patchChildren(context.root, html("h1", {}, "Jobs"), rows.length > 0 ? overview : welcome);
  };
  const renderErrorCards = createErrorCardRenderer(context, render);
  const fetchApps = async () => {
    ({ apps } = await get("/processing/apps/list"));
    render();
  };
  subscribeToJobs(context.signal, render);
  // Errors are ignored here, because the job list poller already shows the outage banner.
  poll(APPS_POLL_SECONDS, context.signal, fetchApps, () => {});
}
