// Formats numbers, timestamps and errors for display.

/** @import { RecordCoordinates } from "../types.d.ts" */

const INTEGER_FORMAT = new Intl.NumberFormat("en");
const COMPACT_FORMAT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
/** @type {Intl.DateTimeFormatOptions} */
const TIMESTAMP_FORMAT_OPTIONS = {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
};
/** @type {[number, string][]} */
const DURATION_UNITS = [
  [86_400, "d"],
  [3600, "h"],
  [60, "min"],
];

/** @param {number} number */
export const formatInteger = (number) => INTEGER_FORMAT.format(number);

/** @param {number | undefined} number */
export const formatCompact = (number) =>
  number === undefined ? "–" : COMPACT_FORMAT.format(number < 100 ? number : Math.round(number));

/** @param {number} count @param {string} noun */
export const pluralize = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} seconds */
export function formatDuration(seconds) {
  const [unitSeconds, unit] = DURATION_UNITS.find(([unitSeconds]) => seconds >= unitSeconds) ?? [1, "s"];
  return `${Math.floor(Math.max(0, seconds) / unitSeconds)}\u00a0${unit}`;
}

/** @param {string} time */
export const formatAge = (time) => formatDuration((Date.now() - Date.parse(time)) / 1000);

/** @param {string} time */
export function formatTimestamp(time) {
  const date = new Date(time);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleString("en", { ...TIMESTAMP_FORMAT_OPTIONS, year });
}

/** @param {RecordCoordinates} coordinates */
export const formatCoordinates = ({ topic, partition, offset }) => `${topic}:${partition}:${offset}`;

/** @param {string} text */
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {unknown} error */
export const formatError = (error) => capitalize(error instanceof Error ? error.message : String(error));
