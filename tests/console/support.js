// Starts a server and Chromium for the console tests.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

export const TIMEOUT_MS = 20_000;
const BINARY = resolve(process.env.MILLRACE_BINARY ?? join(import.meta.dirname, "../../target/debug/management-cli"));

export const ADMIN = { name: "ci", role: "admin", password: "pässword" };
export const VIEWER = { name: "wall", role: "viewer", password: "viewer-secret" };

export async function waitUntil(description, condition) {
  const deadline = Date.now() + TIMEOUT_MS;
  while (!(await condition())) {
    if (Date.now() > deadline) throw new Error(`timed out waiting for ${description}`);
    await sleep(50);
  }
}

export async function startServer() {
  if (!existsSync(BINARY)) throw new Error(`there is no ${BINARY}; run \`cargo build\`, or set MILLRACE_BINARY`);
  const directory = await mkdtemp(join(tmpdir(), "millrace-console-"));
  const options = { cwd: directory, env: { MILLRACE_HOME: join(directory, "home") } };
  await writeFile(
    join(directory, "server.json"),
    JSON.stringify({ users: [ADMIN, VIEWER], topics: { partitions: 1 } }),
  );
  const child = spawn(BINARY, ["server", "--listen=127.0.0.1:0", "--config=server.json"], {
    ...options,
    stdio: "ignore",
  });
  process.on("exit", () => child.kill("SIGKILL"));
  const exited = once(child, "exit");

  const run = async (command, input = "") => {
    const execution = promisify(execFile)(BINARY, command.split(" "), options);
    execution.child.stdin.on("error", () => {}).end(input);
    return (await execution).stdout.trim();
  };
  const runJson = async (command) => JSON.parse(await run(`${command} --output=json`));
  return {
    url: (await runJson("env info")).url,
    run,
    runJson,
    describeJob: (name) => runJson(`processing-jobs describe --name=${name}`),
    /** `subcommand` is `apply` or `import`. */
    async uploadApp(subcommand, name, config) {
      await mkdir(join(directory, name), { recursive: true });
      await writeFile(join(directory, name, "processing-conf.json"), JSON.stringify(config, null, 2));
      await run(`processing-app ${subcommand} --name=${name} --directory=${name}`);
    },
    async stop() {
      child.kill();
      await exited;
      await rm(directory, { recursive: true, force: true });
    },
  };
}

/** Host names that end in `.test` resolve to loopback, but the browser does not treat them as a secure context. */
export function startBrowser() {
  const directories = process.env.PATH.split(delimiter);
  const executablePath = directories.map((directory) => join(directory, "chromium")).find(existsSync);
  if (!executablePath) throw new Error("there is no `chromium` on the PATH; install it");
  return chromium.launch({ executablePath, args: ["--host-resolver-rules=MAP *.test 127.0.0.1", "--no-proxy-server"] });
}
