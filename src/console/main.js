// The application shell: login, navigation and theme.

import { buildHref, createButton, createEmptyState, createErrorAlert, createHint } from "./components/widgets.js";
import { get, hasErrorCode, hasLogin, logOut, redeemLoginLink } from "./lib/api.js";
import { html, patchChildren } from "./lib/dom.js";
import { formatError } from "./lib/format.js";
import { latestPoll, subscribeToJobs, watchJobs } from "./lib/monitor.js";
import { poll } from "./lib/poll.js";
import { showAppPage } from "./pages/app.js";
import { showDeadLettersPage } from "./pages/dead-letters.js";
import { showJobsPage } from "./pages/jobs.js";
import { renderLoginForm } from "./pages/login.js";
import { resetDraft, showPlaygroundPage } from "./pages/playground.js";

/** @import { Health, PageContext } from "./types.d.ts" */

const THEME_STORAGE_KEY = "millrace.theme";
const LOGIN_LINK_PREFIX = "#login=";
const RETRY_INTERVAL_SECONDS = 2;
/**
 * `tab` names the navigation link that is highlighted for the page.
 * @type {Map<string, { title: string, tab: string, show: (page: PageContext) => void }>}
 */
const PAGES = new Map([
  ["", { title: "Jobs", tab: "", show: showJobsPage }],
  ["app", { title: "App", tab: "", show: showAppPage }],
  ["dead-letters", { title: "Dead letters", tab: "dead-letters", show: showDeadLettersPage }],
  ["playground", { title: "Playground", tab: "playground", show: showPlaygroundPage }],
]);

let screenController = new AbortController();

/** Replaces the document's content, and stops the pollers of the old content. @param {Node[]} content */
function replaceScreen(...content) {
  screenController.abort();
  screenController = new AbortController();
  document.body.replaceChildren(...content);
  return screenController.signal;
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem(THEME_STORAGE_KEY, dataset.theme);
}

/** @param {string} [reason] */
function showLogin(reason) {
  document.title = "Log in · Millrace";
  resetDraft();
  replaceScreen(renderLoginForm(reason, startConsole));
  document.querySelector("input")?.focus();
}

/** @param {Health} health @param {Element} navigation */
function renderHeader({ cluster, user, version }, navigation) {
  const logo = html("img", { src: "console/logo.svg", alt: "" });
  const onLogOut = () => {
    showLogin();
    // The credentials are removed from this tab even if the request fails.
    logOut().catch(() => {});
  };
  return html(
    "header",
    {},
    html("a", { class: "brand", href: buildHref(""), title: `Version ${version}` }, logo, "Millrace"),
    navigation,
    html("span", "muted current-user", `${user.name} (${user.role}) on ${cluster}`),
    html(
      "div",
      "header-actions",
      createButton("Theme", switchTheme, "quiet"),
      createButton("Log out", onLogOut, "quiet"),
    ),
  );
}

/** @param {Health} health */
function showConsole(health) {
  const [navigation, outageBanner, main] = [html("nav"), html("div"), html("main", { tabindex: -1 })];
  const signal = replaceScreen(
    renderHeader(health, navigation),
    outageBanner,
    main,
    html("div", { id: "toasts", role: "status" }),
  );
  watchJobs(signal);
  subscribeToJobs(signal, () => {
    const staleDataWarning = latestPoll.jobs ? " What is shown may be out of date." : "";
    patchChildren(
      outageBanner,
      Boolean(latestPoll.error) &&
        html(
          "p",
          { class: "outage-banner", role: "alert" },
          `${formatError(latestPoll.error)}.${staleDataWarning} Trying again…`,
        ),
    );
  });

  let pageController = new AbortController();
  const showCurrentPage = () => {
    const [, name = "", search] = /^#\/?([^?]*)(.*)/.exec(location.hash) ?? [];
    const [page, query, root] = [PAGES.get(name), new URLSearchParams(search), html("div", "stack")];
    pageController.abort();
    pageController = new AbortController();
    document.querySelector("dialog")?.close();
    document.title = [query.get("name"), page?.title, "Millrace"].filter(Boolean).join(" · ");
    const tabs = [...PAGES].filter(([name, { tab }]) => name === tab);
    const links = tabs.map(([name, { title }]) =>
      html("a", { href: buildHref(name), "aria-current": name === page?.tab && "page" }, title),
    );
    patchChildren(navigation, links);
    main.replaceChildren(root);
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
    const isAdmin = health.user.role === "admin";
    if (page) page.show({ root, query, isAdmin, signal: AbortSignal.any([signal, pageController.signal]) });
    else
      patchChildren(
        root,
        createEmptyState("There is no such page", html("a", { href: buildHref("") }, "Go to the jobs")),
      );
  };
  addEventListener("hashchange", () => location.hash.startsWith(LOGIN_LINK_PREFIX) || showCurrentPage(), { signal });
  showCurrentPage();
}

async function startConsole() {
  if (location.hash.startsWith(LOGIN_LINK_PREFIX)) {
    const token = location.hash.slice(LOGIN_LINK_PREFIX.length);
    history.replaceState(null, "", buildHref(""));
    try {
      await redeemLoginLink(token);
    } catch (error) {
      const isExpired = hasErrorCode(error, "unauthenticated");
      if (!hasLogin()) return showLogin(isExpired ? "This link was used already, or is too old." : formatError(error));
    }
  }
  if (!hasLogin()) return showLogin();
  const waitingScreen = html("main", "narrow-page");
  poll(
    RETRY_INTERVAL_SECONDS,
    replaceScreen(waitingScreen),
    async () => showConsole(await get("/health")),
    (error) =>
      patchChildren(
        waitingScreen,
        createEmptyState(
          "Waiting for the server",
          createErrorAlert(error),
          createHint("This page retries automatically."),
        ),
      ),
  );
}

const theme = localStorage.getItem(THEME_STORAGE_KEY);
if (theme) document.documentElement.dataset.theme = theme;
addEventListener("loginended", () => showLogin("The server no longer accepts your login."));
addEventListener("hashchange", () => location.hash.startsWith(LOGIN_LINK_PREFIX) && startConsole());
startConsole();
