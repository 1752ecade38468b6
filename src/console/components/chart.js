// An area chart of a value over time, which scales to its container.

import { html, svg } from "../lib/dom.js";
import { formatCompact, formatDuration } from "../lib/format.js";

/** @import { Point } from "../lib/monitor.js" */

const MIN_TIME_SPAN_MS = 30_000;

/**
 * Returns the axis ranges. `yMax` is the maximum value, rounded up to one significant digit.
 * @param {Point[]} points
 */
function computeExtent(points) {
  const maxValue = Math.max(1, ...points.map((point) => point.value * 1.05));
  const magnitude = 10 ** Math.floor(Math.log10(maxValue));
  const endTime = points.at(-1)?.time ?? 0;
  return {
    yMax: Math.ceil(maxValue / magnitude) * magnitude,
    endTime,
    timeSpanMs: Math.max(MIN_TIME_SPAN_MS, endTime - (points[0]?.time ?? 0)),
  };
}

/** @param {Point[]} points @param {string} className */
export function renderAreaPlot(points, className) {
  const { yMax, endTime, timeSpanMs } = computeExtent(points);
  const xCoordinates = points.map(({ time }) => (100 - ((endTime - time) / timeSpanMs) * 100).toFixed(2));
  const linePoints = points
    .map(({ value }, index) => `${xCoordinates[index]},${(100 - (value / yMax) * 100).toFixed(2)}`)
    .join(" ");
  return svg(
    "svg",
    { class: `area-plot ${className}`, viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("path", { class: "grid-lines", d: "M0 0H100M0 50H100M0 100H100" }),
    points.length > 1 && [
      svg("polygon", { points: `${xCoordinates[0]},100 ${linePoints} 100,100` }),
      svg("polyline", { points: linePoints }),
    ],
  );
}

/** @param {string} title @param {Point[]} points @param {string} className */
export function renderChart(title, points, className) {
  const { yMax, timeSpanMs } = computeExtent(points);
  /** @param {string} axisName @param {string[]} labels */
  const renderAxis = (axisName, ...labels) =>
    html(
      "div",
      `axis ${axisName}`,
      labels.map((label) => html("span", {}, label)),
    );
  return html(
    "section",
    "card tile",
    html("h2", "label", title),
    html("strong", {}, formatCompact(points.at(-1)?.value)),
    html(
      "div",
      "chart",
      renderAxis("y", formatCompact(yMax), formatCompact(yMax / 2), "0"),
      renderAreaPlot(points, className),
      renderAxis("x", `${formatDuration(timeSpanMs / 1000)} ago`, "now"),
    ),
  );
}
