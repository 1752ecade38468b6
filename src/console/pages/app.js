// The page of one app: its graph, charts and versions, and a tap on any node.

import { renderChart } from "../components/chart.js";
import { renderGraph } from "../components/graph.js";
import { createCancelButton, createDeployButton } from "../components/job-actions.js";
import { createErrorCardRenderer } from "../components/job-error.js";
import { showTap } from "../components/tap.js";
import {
  buildHref,
  createBadge,
  createCard,
  createEmptyState,
  createErrorAlert,
  createHint,
  createLoadingIndicator,
  createStateBadge,
  createTable,
} from "../components/widgets.js";
import { get } from "../lib/api.js";
import { html, patchChildren } from "../lib/dom.js";
import { formatInteger, formatTimestamp } from "../lib/format.js";
import { computeErrorRates, computeReadRates, getLagHistory, latestPoll, subscribeToJobs } from "../lib/monitor.js";
import { poll, pollNow } from "../lib/poll.js";

/** @import { AppDetail, Graph, Job, GraphNode, PageContext } from "../types.d.ts" */

const VERSIONS_POLL_SECONDS = 30;

/** @param {AppDetail} app @param {boolean} isAdmin */
function renderVersionsCard({ name, versions, deployedVersion }, isAdmin) {
  const rows = versions
    .toReversed()
    .map(({ version, importedAt }) => [
      String(version),
      formatTimestamp(importedAt),
      version === deployedVersion
        ? createBadge("good", "Deployed")
        : isAdmin && createDeployButton(name, version, deployedVersion, { className: "small", hasShortLabel: true }),
    ]);
  return createCard("Versions", null, createTable(["Version", "Imported", "#"], rows));
}

/** @param {Job} job */
function renderErrorsAndPartitions({ partitions, failures }) {
  const partitionRows = partitions.map((row) => [
    row.topic,
    String(row.partition),
    formatInteger(row.offset),
    formatInteger(row.lag),
  ]);
  const errorRows = failures.map((row) => [row.uid, row.stage, html("code", {}, row.code), formatInteger(row.count)]);
  return [
    createCard(
      "Errors",
      null,
      errorRows.length > 0
        ? createTable(["Node", "Stage", "Code", "#Count"], errorRows)
        : createHint("None since its servers started."),
    ),
    createCard("Partitions", null, createTable(["Topic", "#Partition", "#Offset", "#Lag"], partitionRows)),
  ];
}

/** @param {Job} job */
const renderCharts = (job) =>
  html(
    "div",
    "tiles wide",
    renderChart("Events per second", computeReadRates(job), ""),
    renderChart("Lag", getLagHistory(job), "warn"),
    renderChart("Errors per second", computeErrorRates(job), "bad"),
  );

/** @param {PageContext} context */
export function showAppPage(context) {
  const { root, query, isAdmin, signal } = context;
  const name = query.get("name") ?? "";
  const [topSection, tapRoot, bottomSection] = [html("div", "stack"), html("div"), html("div", "stack")];
  /** @type {{ app?: AppDetail, graph?: Graph, error?: unknown, tappedUid?: string, version?: number }} */
  const viewState = {};
  let tapController = new AbortController();

  /** @param {GraphNode} [node] */
  const onTap = (node) => {
    tapController.abort();
    tapController = new AbortController();
    tapRoot.replaceChildren();
    viewState.tappedUid = node?.uid === viewState.tappedUid ? undefined : node?.uid;
    if (viewState.tappedUid)
      showTap(tapRoot, name, viewState.tappedUid, AbortSignal.any([signal, tapController.signal]), () => onTap());
    render();
  };

  /** @param {Job | undefined} job */
  const renderHeading = (job) => {
    const hasDeadLetterQueue = viewState.graph?.nodes.some((node) => node.kind === "deadLetterQueue" && node.enabled);
    const deadLettersLink =
      hasDeadLetterQueue && html("a", { class: "button", href: buildHref("dead-letters", { name }) }, "Dead letters");
    const cancelButton =
      isAdmin && (job?.state === "RUNNING" || job?.state === "RESTARTING") && createCancelButton(name);
    return html(
      "div",
      "heading",
      html("h1", {}, name),
      viewState.app && createStateBadge(job),
      html("div", "actions align-end", deadLettersLink, cancelButton),
    );
  };

  /** @param {Job | undefined} job */
  const renderGraphCard = (job) => {
    const { graph, tappedUid } = viewState;
    if (!graph)
      return (
        viewState.app?.latestVersion === null &&
        createEmptyState(
          "No files yet",
          createHint("Import them with ", html("code", {}, "management-cli processing-app apply")),
        )
      );
    const canTap = isAdmin && job !== undefined;
    const caption =
      job &&
      html("span", "muted align-end", `Counted since its servers started${canTap ? ". Choose a node to tap it." : ""}`);
    return createCard(
      `Version ${graph.version}`,
      caption,
      renderGraph(graph, job, { tappedUid, onTap: canTap ? onTap : undefined }),
    );
  };

  const render = () => {
    const { app, error } = viewState;
    const job = latestPoll.jobs?.find((job) => job.name === name);
    const errorNotice = Boolean(error) && !latestPoll.error && createErrorAlert(error);
    if (!app || !latestPoll.jobs)
      return patchChildren(topSection, html("h1", {}, name), errorNotice || createLoadingIndicator());
    patchChildren(
      topSection,
      renderHeading(job),
      html("div", "stack", errorNotice, job && renderErrorCards([job], [app])),
      renderGraphCard(job),
    );
    patchChildren(
      bottomSection,
      job && renderCharts(job),
      html(
        "div",
        "tiles wide",
        app.versions.length > 0 && renderVersionsCard(app, isAdmin),
        job && renderErrorsAndPartitions(job),
      ),
    );
    // Another user may have deployed a different version.
    if (viewState.version !== job?.version) {
      viewState.version = job?.version;
      if ((job?.version ?? null) !== app.deployedVersion) pollNow();
    }
  };
  const renderErrorCards = createErrorCardRenderer(context, render);

  const fetchApp = async () => {
    /** @type {AppDetail} */
    const app = await get("/processing/apps/describe", { name });
    const version = app.deployedVersion ?? app.latestVersion;
    Object.assign(viewState, { app, error: undefined });
    if (version !== null && version !== viewState.graph?.version) {
      viewState.graph = await get("/processing/apps/graph", { name, version });
    }
    render();
  };
  root.append(topSection, tapRoot, bottomSection);
  subscribeToJobs(signal, render);
  poll(VERSIONS_POLL_SECONDS, signal, fetchApp, (error) => {
    viewState.error = error;
    render();
  });
}
