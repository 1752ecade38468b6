// An app's dead letters, grouped by cause.

import { showDeadLetter } from "../components/dead-letter.js";
import { confirmDiscard, confirmReplay } from "../components/resolve.js";
import {
  buildHref,
  createButton,
  createCard,
  createEmptyState,
  createErrorAlert,
  createHint,
  createLoadingIndicator,
  createTable,
  createTile,
} from "../components/widgets.js";
import { get, hasErrorCode } from "../lib/api.js";
import { html, patchChildren } from "../lib/dom.js";
import { formatAge, formatCoordinates, formatError, formatInteger, formatTimestamp, pluralize } from "../lib/format.js";
import { countDeadLetters } from "../lib/monitor.js";
import { poll, pollNow } from "../lib/poll.js";

/** @import { App, Cause, Job, DeadLetterList, DeadLetterSummary, PageContext } from "../types.d.ts" */

const SUMMARY_POLL_SECONDS = 10;
const PAGE_SIZE = 10;
const EMPTY_HINT = "Events that fail show up here, grouped by cause.";

/** An empty `script` matches only dead letters without a script. @param {Cause} cause */
const toFilter = ({ stage, code, uid, script }) => ({ stage, code, uid, script: script ?? "" });

/** @param {Cause} cause */
const toGroupKey = (cause) => JSON.stringify(toFilter(cause));

/** @param {DeadLetterSummary} summary */
const renderTiles = ({ unresolved, replayed, discarded, causes }) =>
  html(
    "div",
    "tiles",
    createTile(
      "Unresolved",
      formatInteger(unresolved),
      `from ${pluralize(causes.length, "cause")}`,
      unresolved ? "warn" : "plain",
    ),
    createTile("Replayed", formatInteger(replayed), "delivered or filtered"),
    createTile("Discarded", formatInteger(discarded), "never delivered"),
  );

/** @param {string} name @param {Cause} cause */
function renderGroupActions(name, cause) {
  // `until` excludes dead letters that arrive after this group was rendered.
  const query = { name, ...toFilter(cause), until: Date.parse(cause.last) + 1 };
  const replayButton = createButton("Replay all", () => confirmReplay(query, cause.count), "small");
  return html(
    "div",
    "actions align-end",
    replayButton,
    createButton("Discard all", () => confirmDiscard(query, cause.count), "small"),
  );
}

/** @param {PageContext} context @param {string} name */
function showDeadLetterQueue({ root, isAdmin, signal }, name) {
  const [summarySection, groups] = [html("div", "stack", createLoadingIndicator()), html("div", "stack")];
  const detailPane = html("div", "detail-pane");
  /**
   * `pageCursors` holds the cursor of each page after the first.
   * @type {{ summary?: DeadLetterSummary, list?: DeadLetterList, openGroupKey?: string, selectedId?: string, pageCursors: string[] }}
   */
  const viewState = { pageCursors: [] };

  /** @param {Partial<typeof viewState>} update */
  const updateViewState = (update) => {
    Object.assign(viewState, update);
    render();
    pollNow();
  };

  /** @param {string} id */
  const openDeadLetter = (id) => {
    viewState.selectedId = id;
    render();
    showDeadLetter(detailPane, name, id);
  };

  /** @param {DeadLetterList} list */
  const renderDeadLetters = ({ deadLetters, next, total }) => {
    const rows = deadLetters.map((deadLetter) => {
      const [id, className] = [
        deadLetter.id.slice(0, 8),
        deadLetter.id === viewState.selectedId ? "link selected" : "link",
      ];
      return [
        isAdmin ? createButton(id, () => openDeadLetter(deadLetter.id), className) : html("code", {}, id),
        formatTimestamp(deadLetter.time),
        formatCoordinates(deadLetter),
      ];
    });
    const { pageCursors } = viewState;
    const pager = [
      html(
        "span",
        "muted",
        `Page ${pageCursors.length + 1} of ${formatInteger(Math.max(pageCursors.length + 1, Math.ceil(total / PAGE_SIZE)))}`,
      ),
      pageCursors.length > 0 &&
        createButton("Older", () => updateViewState({ pageCursors: pageCursors.slice(0, -1) }), "small"),
      next && createButton("Newer", () => updateViewState({ pageCursors: [...pageCursors, next] }), "small"),
    ];
    return [
      createTable(["Dead letter", "Failed", "Read at"], rows),
      (pageCursors.length > 0 || next) && html("div", "actions", pager),
    ];
  };

  /** @param {Cause} cause */
  const renderGroup = (cause) => {
    const [key, isOpen] = [toGroupKey(cause), toGroupKey(cause) === viewState.openGroupKey];
    const onclick = () => updateViewState({ openGroupKey: isOpen ? "" : key, list: undefined, pageCursors: [] });
    const title = html(
      "button",
      { class: "toggle", "aria-expanded": String(isOpen), onclick },
      cause.code,
      html("span", "count", formatInteger(cause.count)),
    );
    const description = [`${cause.stage} at ${cause.uid}`, cause.script, `last ${formatAge(cause.last)} ago`]
      .filter(Boolean)
      .join(" · ");
    const body = [
      createHint(description),
      cause.message && html("p", "cause", cause.message),
      isOpen && (viewState.list ? renderDeadLetters(viewState.list) : createLoadingIndicator()),
    ];
    const section = createCard(title, isAdmin && renderGroupActions(name, cause), body);
    section.dataset.key = key;
    return section;
  };

  const render = () => {
    if (!viewState.summary) return;
    const { causes } = viewState.summary;
    patchChildren(summarySection, renderTiles(viewState.summary));
    patchChildren(
      groups,
      causes.length > 0 ? causes.map(renderGroup) : createEmptyState("Nothing is unresolved", createHint(EMPTY_HINT)),
    );
  };

  const fetchSummary = async () => {
    /** @type {DeadLetterSummary} */
    const summary = await get("/processing/dead-letters/summary", { name });
    viewState.openGroupKey ??= summary.causes.map(toGroupKey)[0];
    const { openGroupKey: key, pageCursors } = viewState;
    const cause = summary.causes.find((cause) => toGroupKey(cause) === key);
    const list =
      cause &&
      (await get("/processing/dead-letters/list", {
        name,
        ...toFilter(cause),
        limit: PAGE_SIZE,
        after: pageCursors.at(-1),
      }));
    if (key === viewState.openGroupKey && pageCursors === viewState.pageCursors) viewState.list = list;
    viewState.summary = summary;
    render();
  };
  root.append(summarySection, html("div", "columns", groups, detailPane));
  poll(SUMMARY_POLL_SECONDS, signal, fetchSummary, (error) => {
    patchChildren(
      summarySection,
      hasErrorCode(error, "conflict")
        ? createEmptyState("No dead letters are kept", createHint(formatError(error)))
        : createErrorAlert(error),
    );
  });
}

/** @param {App[]} apps @param {string} name */
function renderAppSelector(apps, name) {
  const options = apps.map((app) => html("option", { selected: app.name === name }, app.name));
  const select = html("select", { "aria-label": "App" }, options);
  select.onchange = () => location.assign(buildHref("dead-letters", { name: select.value }));
  return select;
}

/** Without a `name` in the query, the page shows the job with the most dead letters. @param {PageContext} context */
export function showDeadLettersPage(context) {
  const { root, query, signal } = context;
  const renderTitle = () => html("h1", {}, "Dead letters");
  const loadController = new AbortController();
  const loadSignal = AbortSignal.any([signal, loadController.signal]);
  const loadPage = async () => {
    /** @type {[{ apps: App[] }, { jobs: Job[] }]} */
    const [{ apps }, { jobs }] = await Promise.all([get("/processing/apps/list"), get("/processing/jobs/list")]);
    loadController.abort();
    const [mostAffectedJob] = jobs.toSorted((a, b) => countDeadLetters(b) - countDeadLetters(a));
    const name = query.get("name") ?? mostAffectedJob?.name ?? apps[0]?.name;
    if (name === undefined)
      return patchChildren(root, renderTitle(), createEmptyState("No apps yet", createHint(EMPTY_HINT)));
    root.replaceChildren(html("div", "heading", renderTitle(), renderAppSelector(apps, name)));
    showDeadLetterQueue(context, name);
  };
  patchChildren(root, renderTitle(), createLoadingIndicator());
  poll(SUMMARY_POLL_SECONDS, loadSignal, loadPage, (error) =>
    patchChildren(root, renderTitle(), createErrorAlert(error)),
  );
}
