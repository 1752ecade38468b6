// Draws an app as a graph, with live counts on its edges.

import { html, svg } from "../lib/dom.js";
import { formatCompact, pluralize } from "../lib/format.js";
import { computeLayout, NODE_WIDTH } from "../lib/graph-layout.js";
import { computeRates } from "../lib/monitor.js";

/** @import { Graph, Job, GraphNode } from "../types.d.ts" */
/** @typedef {{ from: string, to: string, records?: number, rate?: number, isFailure?: boolean }} Flow */
/** @typedef {{ tappedUid?: string, onTap?: (node: GraphNode) => void }} TapOptions */

const KIND_NAMES = { ingress: "Ingress", operation: "Operation", egress: "Egress", deadLetterQueue: "Dead letters" };

/** @param {Job | undefined} job @param {string} uid */
const countFailures = (job, uid) =>
  (job?.failures ?? []).reduce((sum, failure) => sum + (failure.uid === uid ? failure.count : 0), 0);

/** @param {Graph} graph @param {Job | undefined} job @returns {Flow[]} */
function buildFlows({ nodes, edges, errorMode }, job) {
  const outputFlows = edges.map(({ from, to }) => {
    /** @param {Pick<Job, "flows">} job */
    const countRecords = ({ flows }) => flows.find((flow) => flow.from === from && flow.to === to)?.records ?? 0;
    return {
      from,
      to,
      records: job && countRecords(job),
      rate: job && computeRates(job, (sample) => countRecords(sample.job)).at(-1)?.value,
    };
  });
  const deadLetterQueue = nodes.find((node) => node.kind === "deadLetterQueue" && node.enabled);
  if (!deadLetterQueue || errorMode !== "LOG_ERROR_AND_USE_DLQ") return outputFlows;
  const failureSourceNodes = nodes.filter(
    (node) => node !== deadLetterQueue && (node.kind === "ingress" || countFailures(job, node.uid) > 0),
  );
  return [
    ...outputFlows,
    ...failureSourceNodes.map(({ uid }) => ({
      from: uid,
      to: deadLetterQueue.uid,
      records: job && countFailures(job, uid),
      isFailure: true,
    })),
  ];
}

/** @param {{ edge: Flow, path: string, x: number, y: number }} edgePath */
function renderEdge({ edge: { from, to, records, rate, isFailure }, path, x, y }) {
  const className = isFailure ? `failure ${records ? "bad" : ""}` : rate ? "active" : "";
  const label = [formatCompact(records), Boolean(rate) && svg("tspan", { class: "rate" }, ` ${formatCompact(rate)}/s`)];
  return svg(
    "g",
    { class: `edge ${className}` },
    svg("title", {}, `${from} to ${to}: ${pluralize(records ?? 0, isFailure ? "error" : "record")}`),
    svg("path", { d: path }),
    svg("polygon", { points: `${x},${y} ${x - 8},${y - 4.5} ${x - 8},${y + 4.5}` }),
    records !== undefined && svg("text", { x: x - 12, y: y - 7 }, label),
  );
}

/**
 * @param {{ node: GraphNode, x: number, y: number, height: number }} box @param {number} failureCount
 * @param {TapOptions} tapOptions
 */
function renderNode({ node, x, y, height }, failureCount, { tappedUid, onTap }) {
  const isOperation = node.kind === "operation";
  const features = [
    node.type,
    node.hasSelector && "selects",
    node.hasTransformer && (isOperation ? "aggregates" : "transforms"),
  ];
  const title = isOperation ? (node.name ?? node.target) : node.target;
  const onclick = onTap && node.enabled ? () => onTap(node) : undefined;
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    onclick?.();
  };
  const buttonProps = onclick && {
    role: "button",
    tabindex: 0,
    "aria-label": `Tap ${node.uid}`,
    "aria-pressed": String(node.uid === tappedUid),
    onclick,
    onkeydown,
  };
  // HTML rather than SVG text, so that a long line is truncated with an ellipsis.
  const nodeText = html(
    "div",
    "node-text",
    html("span", {}, `${KIND_NAMES[node.kind]} · ${node.uid}`),
    html("strong", {}, title),
    html("span", {}, node.enabled ? features.filter(Boolean).join(" · ") : "not enabled"),
  );
  return svg(
    "g",
    {
      class: `node ${node.enabled ? "" : "disabled"}`,
      transform: `translate(${x} ${y})`,
      "data-key": node.uid,
      ...buttonProps,
    },
    svg("title", {}, [node.uid, node.name, node.target].filter(Boolean).join(" · ")),
    svg("rect", { width: NODE_WIDTH, height, rx: 10 }),
    svg("foreignObject", { width: NODE_WIDTH, height }, nodeText),
    failureCount > 0 && [
      svg("rect", { class: "error-badge", x: NODE_WIDTH - 92, y: -10, width: 84, height: 20, rx: 10 }),
      svg("text", { class: "error-badge", x: NODE_WIDTH - 50, y: 4 }, `${formatCompact(failureCount)} failed`),
    ],
  );
}

/** @param {Graph} graph @param {Job | undefined} job @param {TapOptions} tapOptions */
export function renderGraph(graph, job, tapOptions) {
  const { width, height, nodeBoxes, edgePaths } = computeLayout(graph.nodes, buildFlows(graph, job));
  const props = {
    class: "graph",
    viewBox: `0 0 ${width} ${height}`,
    width: `${width / 14}em`,
    role: "group",
    "aria-label": "The app's graph",
  };
  const nodes = nodeBoxes.map((box) => renderNode(box, countFailures(job, box.node.uid), tapOptions));
  return html(
    "div",
    "scroll-container",
    svg("svg", props, svg("g", {}, edgePaths.map(renderEdge)), svg("g", {}, nodes)),
  );
}
