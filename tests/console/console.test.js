import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, before, test } from "node:test";
import { ADMIN, startBrowser, startServer, TIMEOUT_MS, VIEWER, waitUntil } from "./support.js";

const HIGH_PRECISION_FIELDS = '"id":228930314431312345,"rate":106.000000000000000001';
const RENDERED_NUMBERS_PATTERN = /"id": 228930314431312345,\s+"rate": 106\.000000000000000001/;
const MARKUP = "<img src=x onerror=alert(1)>";

let server;
let browser;

before(async () => {
  [server, browser] = await Promise.all([startServer(), startBrowser()]);
});

after(() => Promise.all([server?.stop(), browser?.close()]));

/** Builds an app that reads the topic `name`, and fails on an event whose `total` is not a number. */
function buildApp(name, { hasDeadLetterQueue, uid = "E1" } = {}) {
  const transformer = { type: "jslt-inline", expression: '{"total": number(.total), *: .}' };
  const deadLetterQueue = { uid: "Q", type: "kafka", topic: `${name}-dlq`, kind: "deadLetterQueue" };
  return {
    ingresses: [{ uid: "I1", type: "kafka", topic: name }],
    egresses: [
      { uid, type: "kafka", topic: `${name}-out`, transformer },
      ...(hasDeadLetterQueue ? [deadLetterQueue] : []),
    ],
    settings: { deserializationErrorMode: hasDeadLetterQueue ? "LOG_ERROR_AND_USE_DLQ" : "LOG_ERROR_AND_CANCEL_JOB" },
  };
}

const produce = (topic, lines, flags = "") =>
  server.run(`kafka producer-json --topic=${topic}${flags}`, lines.join("\n"));
const consumeOutput = (name) => server.run(`kafka consumer-json --topic=${name}-out --until-end`);
const waitForReadCount = (name, count) =>
  waitUntil(`${count} events`, async () => (await server.describeJob(name)).counters.read === count);
const waitForState = (name, state) => waitUntil(state, async () => (await server.describeJob(name)).state === state);
const clickButton = (scope, name) => scope.getByRole("button", { name, exact: true }).click();
const waitForText = (scope, text) => scope.getByText(text).first().waitFor();

/** Opens a page. The test fails if the page throws, violates its CSP, opens an alert or sends a request to another host. */
async function openPage(t, options) {
  const page = await browser.newPage(options);
  page.setDefaultTimeout(TIMEOUT_MS);
  const violations = [];
  page.on("pageerror", (error) => violations.push(error.message));
  page.on("dialog", (dialog) => violations.push(`a dialog: ${dialog.message()}`));
  page.on("console", (line) => /Content Security Policy|Trusted/.test(line.text()) && violations.push(line.text()));
  page.on(
    "request",
    (request) => /^http:..(127.0.0.1|\w+\.test):/.test(request.url()) || violations.push(request.url()),
  );
  t.after(async () => {
    await page.close();
    assert.deepEqual(violations, []);
  });
  return page;
}

async function logIn(page, { name, password }) {
  await page.getByLabel("Name").fill(name);
  await page.getByLabel("Password").fill(password);
  await page.keyboard.press("Enter");
}

async function openPageAsUser(t, user, route, options) {
  const page = await openPage(t, options);
  await page.goto(`${server.url}/#/${route}`);
  await logIn(page, user);
  return page;
}

test("a new user goes from a failing job to a replayed dead letter", async (t) => {
  const [page, link] = [await openPage(t), await server.run("env console")];
  await page.goto(link);
  await waitForText(page, "No apps yet");
  assert.equal(page.url(), `${server.url}/#/`);

  await server.uploadApp("apply", "orders", buildApp("orders"));
  await produce("orders", ['{"total":"1"}', `{"total":"12,50",${HIGH_PRECISION_FIELDS}}`]);
  await waitForState("orders", "CANCELED");
  await server.uploadApp("import", "orders", buildApp("orders", { hasDeadLetterQueue: true }));
  await page.reload();
  const errorCard = page.getByRole("region", { name: "Error in orders" });
  await waitForText(errorCard, /offset 1.*bad-value/);
  await waitForText(errorCard, RENDERED_NUMBERS_PATTERN);

  await clickButton(errorCard, "Deploy version 2");
  await clickButton(page.getByRole("dialog"), "Deploy");
  await errorCard.waitFor({ state: "detached" });
  await page.getByRole("link", { name: "dead letters", exact: true }).click();
  await clickButton(page, /^[0-9a-f]{8}$/);
  await clickButton(page, "Try");
  await waitForText(page, "1 would fail again");

  await clickButton(page, "Edit");
  const editor = page.getByRole("textbox", { name: "Event" });
  await editor.fill((await editor.inputValue()).replace("12,50", "12.5"));
  await clickButton(page, "Try");
  await waitForText(page, "1 would pass");
  assert.equal(await consumeOutput("orders"), '{"total":1}');
  await clickButton(page, "Replay");
  await waitForText(page, "1 delivered");
  await waitForText(page, "Nothing is unresolved");
  assert.equal(await consumeOutput("orders"), `{"total":1}\n{"total":12.5,${HIGH_PRECISION_FIELDS}}`);

  const [logout] = await Promise.all([page.waitForResponse(/sessions/), clickButton(page, "Log out")]);
  const headers = { authorization: logout.request().headers().authorization };
  assert.deepEqual([logout.status(), (await fetch(`${server.url}/api/v1/health`, { headers })).status], [200, 401]);
  await page.goto(link);
  await waitForText(page, "This link was used already");
});

test("a canceled job skips its event, and can be canceled and resumed", async (t) => {
  await server.uploadApp("apply", "strict", buildApp("strict"));
  await produce("strict", ['{"total": 1,, }', '{"total":2}']);
  await waitForState("strict", "CANCELED");
  const page = await openPageAsUser(t, ADMIN, "app?name=strict");
  assert.equal(await page.locator("mark").textContent(), ",");
  for (const [buttonLabel, confirmLabel, state] of [
    ["Skip this event", "Skip and resume", "RUNNING"],
    ["Cancel job", "Cancel the job", "CANCELED"],
    ["Resume", "Resume", "RUNNING"],
  ]) {
    await clickButton(page, buttonLabel);
    await clickButton(page.getByRole("dialog"), confirmLabel);
    await page.getByRole("dialog").waitFor({ state: "detached" });
    await waitForState("strict", state);
  }
  await waitForReadCount("strict", 2);
  assert.equal(await consumeOutput("strict"), '{"total":2}');
});

test("a group is fixed or discarded, except dead letters that arrive later", async (t) => {
  await server.uploadApp("apply", "groups", buildApp("groups", { hasDeadLetterQueue: true }));
  await produce("groups", ['{"total":"1,5"}', '{"total":"2,5"}', "broken"]);
  await waitForReadCount("groups", 3);
  const page = await openPageAsUser(t, ADMIN, "dead-letters?name=groups");
  const [dialog, locateGroup] = [page.getByRole("dialog"), (code) => page.locator("section", { hasText: code })];
  await clickButton(locateGroup("bad-value"), "Replay all");
  await dialog.getByRole("textbox").fill('{"total": replace(.total, ",", ".")}');
  await clickButton(dialog, "Try");
  await waitForText(dialog, "2 would pass");
  await clickButton(dialog, "Replay");
  await locateGroup("bad-value").waitFor({ state: "detached" });
  assert.equal(await consumeOutput("groups"), '{"total":1.5}\n{"total":2.5}');

  await clickButton(locateGroup("invalid-json"), "Discard all");
  await produce("groups", ["broken later"]);
  await waitForReadCount("groups", 4);
  await clickButton(dialog, "Discard");
  await waitForText(page, "1 discarded");
  const { unresolved, replayed, discarded } = await server.runJson("dead-letters summary --name=groups");
  assert.deepEqual([unresolved, replayed, discarded], [1, 2, 1]);
});

test("markup and escapes stay text and numbers keep their digits, from a tap to the playground", async (t) => {
  const [text, escapedText] = [`${MARKUP}\x1b[2J\u202e`, `${MARKUP}\\u001b[2J\\u202e`];
  await server.uploadApp("apply", "hostile", buildApp("hostile", { hasDeadLetterQueue: true, uid: MARKUP }));
  const page = await openPageAsUser(t, ADMIN, "app?name=hostile");
  const assertNoMarkup = async () => {
    assert.equal(await page.locator("main img").count(), 0);
    assert.doesNotMatch(await page.locator("main").textContent(), /[[\p{Cc}\u202e]--\n]/v);
  };
  await page.getByRole("button", { name: `Tap ${MARKUP}` }).press("Enter");
  await waitForText(page, "Listening");
  const buildEnvelope = (total) => {
    const value = `{"total":${JSON.stringify(total)},${HIGH_PRECISION_FIELDS},"2":0,"value":[]}`;
    return JSON.stringify({ key: text, headers: [[text, text]], value });
  };
  await produce("hostile", [buildEnvelope(1), buildEnvelope(text)], " --envelope");
  await waitForText(
    page.getByRole("listitem"),
    /"total": 1,\s+"id": 228930314431312345,\s+"rate": 106\.0+1,\s+"2": 0,\s+"value": \[\]/,
  );
  await waitForText(page.getByRole("listitem"), escapedText);
  for (const edge of [`I1 to ${MARKUP}: 1 record`, `${MARKUP} to Q: 1 error`]) {
    await page.locator(".edge", { hasText: edge }).waitFor({ state: "attached" });
  }
  await assertNoMarkup();

  await page.getByRole("main").getByRole("link", { name: "Dead letters" }).click();
  await clickButton(page, /^[0-9a-f]{8}$/);
  await waitForText(page, `${escapedText}: ${escapedText}`);
  await assertNoMarkup();

  await clickButton(page, "Open in playground");
  const [script, result] = [page.getByLabel("Script"), page.getByLabel("Result")];
  await script.fill(".");
  await waitForText(result, RENDERED_NUMBERS_PATTERN);
  await script.fill("{\n  1 +");
  await waitForText(result, "The script does not compile, line 2");
  await page.getByLabel("Language").selectOption("jq");
  await script.fill(".total");
  await waitForText(result, escapedText);
  await assertNoMarkup();

  // `text` is not a valid app name, but a URL can still contain it.
  await page.goto(`${server.url}/#/app?name=${encodeURIComponent(text)}`);
  await waitForText(page.getByRole("alert"), MARKUP);
  await waitForText(page.getByRole("heading"), escapedText);
  await assertNoMarkup();
});

test("a viewer gets no event and no way to change anything, in a narrow window too", async (t) => {
  await server.uploadApp("apply", "secret", buildApp("secret", { hasDeadLetterQueue: true }));
  await server.uploadApp("apply", "secret-stop", {
    ...buildApp("secret-stop"),
    ingresses: buildApp("secret").ingresses,
  });
  await produce("secret", ['{"total":"card-4111"}']);
  await Promise.all([waitForReadCount("secret", 1), waitForState("secret-stop", "CANCELED")]);
  assert.match((await server.describeJob("secret-stop")).errorDetail, /card-4111/);

  const page = await openPageAsUser(t, { ...VIEWER, password: "wrong" }, "", { viewport: { width: 380, height: 700 } });
  await waitForText(page.getByRole("alert"), "password is wrong");
  const responses = [];
  page.on("requestfinished", (request) => responses.push(request.response().then((response) => response.text())));
  await logIn(page, VIEWER);
  for (const [route, expectedText] of [
    ["", "An admin can look into it"],
    ["app?name=secret-stop", "Counted since"],
    ["dead-letters?name=secret", "secret:0:0"],
  ]) {
    await page.goto(`${server.url}/#/${route}`);
    await waitForText(page, expectedText);
    assert.deepEqual(await page.locator("main :is(button, [role=button]):not([aria-expanded])").allTextContents(), []);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 380, route);
  }
  const responseBodies = (await Promise.all(responses)).join();
  assert.match(responseBodies, /bad-value/);
  assert.doesNotMatch(responseBodies, /card-4111/);
});

test("another site's page cannot make a logged-in browser act", async (t) => {
  await server.uploadApp("apply", "target", buildApp("target"));
  const nonLoopbackUrl = server.url.replace("127.0.0.1", "millrace.test");
  const buildForm = (url) =>
    `<form method="post" action="${url}/api/v1/processing/jobs/cancel?name=target"><button>${url}</button></form>`;
  const crossOriginServer = createServer((_, response) =>
    response.setHeader("content-type", "text/html").end(buildForm(server.url) + buildForm(nonLoopbackUrl)),
  );
  await once(crossOriginServer.listen(0, "127.0.0.1"), "listening");
  t.after(() => crossOriginServer.close().closeAllConnections());

  // The worst case: the browser itself has been given an admin's password.
  const page = await openPage(t, { httpCredentials: { username: ADMIN.name, password: ADMIN.password } });
  for (const [url, fetchSite] of [
    [server.url, "cross-site"],
    [nonLoopbackUrl, null],
  ]) {
    assert.equal((await page.goto(`${url}/api/v1/health`)).status(), 200);
    await page.goto(`http://other.test:${crossOriginServer.address().port}/`);
    const [response] = await Promise.all([page.waitForResponse(/cancel/), clickButton(page, url)]);
    assert.equal(await response.request().headerValue("sec-fetch-site"), fetchSite);
    await waitForText(page, "a page of another site may not use this API");
  }
  assert.equal((await server.describeJob("target")).state, "RUNNING");

  const policy = (await page.goto(`${nonLoopbackUrl}/#/app?name=target`)).headers()["content-security-policy"];
  assert.match(policy, /default-src 'none'.*frame-ancestors 'none'/);
  await logIn(page, ADMIN);
  await clickButton(page, "Cancel job");
  await clickButton(page.getByRole("dialog"), "Cancel the job");
  await waitForState("target", "CANCELED");
});

test("an outage is reported, and the last values stay visible", async (t) => {
  await server.uploadApp("apply", "steady", buildApp("steady"));
  const page = await openPageAsUser(t, VIEWER, "");
  const job = page.getByRole("link", { name: "steady" });
  await job.waitFor();
  await page.context().setOffline(true);
  await waitForText(page.getByRole("alert"), "The server does not respond");
  assert.ok(await job.isVisible());
  await page.context().setOffline(false);
  await page.getByRole("alert").waitFor({ state: "detached" });
});
