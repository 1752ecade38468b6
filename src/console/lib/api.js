// Requests to the public API, and the credentials that they carry.

import { parseWithRawValues } from "./json.js";

/** @import { Query } from "../types.d.ts" */
/** @typedef {{ body?: unknown, signal?: AbortSignal }} RequestOptions */

const AUTHORIZATION_STORAGE_KEY = "millrace.authorization";
/** This exceeds the server's timeouts, so that the user sees the server's more specific error. */
const REQUEST_TIMEOUT_MS = 30_000;

export class ApiError extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** @param {unknown} error @param {string} code */
export const hasErrorCode = (error, code) => error instanceof ApiError && error.code === code;

export const hasLogin = () => sessionStorage.getItem(AUTHORIZATION_STORAGE_KEY) !== null;

/** @param {string} name @param {string} password */
export async function logIn(name, password) {
  const bytes = new TextEncoder().encode(`${name}:${password}`);
  const authorization = `Basic ${btoa(String.fromCharCode(...bytes))}`;
  // The server checks the password before its readiness, so `unavailable` means that the password is valid.
  await sendRequest(authorization, "GET", "/health", {}, {}).catch((error) => {
    if (!hasErrorCode(error, "unavailable")) throw error;
  });
  sessionStorage.setItem(AUTHORIZATION_STORAGE_KEY, authorization);
}

/** Exchanges a login link's token for a session token, which is not in the browser's history. @param {string} token */
export async function redeemLoginLink(token) {
  const response = await sendRequest(`Bearer ${encodeURIComponent(token)}`, "POST", "/sessions", {}, {});
  sessionStorage.setItem(AUTHORIZATION_STORAGE_KEY, `Bearer ${(await response.json()).token}`);
}

export async function logOut() {
  const authorization = sessionStorage.getItem(AUTHORIZATION_STORAGE_KEY);
  sessionStorage.removeItem(AUTHORIZATION_STORAGE_KEY);
  if (authorization?.startsWith("Bearer")) await sendRequest(authorization, "DELETE", "/sessions", {}, {});
}

/** @param {Query} query */
export function toQueryString(query) {
  const definedEntries = Object.entries(query).filter(([, value]) => value !== undefined && value !== null);
  const text = new URLSearchParams(definedEntries.map(([name, value]) => [name, String(value)])).toString();
  return text && `?${text}`;
}

/**
 * @param {string} authorization @param {string} method @param {string} path @param {Query} query
 * @param {RequestOptions} options
 */
async function sendRequest(authorization, method, path, query, { body, signal }) {
  const response = await fetch(`api/v1${path}${toQueryString(query)}`, {
    method,
    signal,
    headers: { authorization, "content-type": "application/json" },
    body: JSON.stringify(body),
    // With `omit`, the browser neither shows its Basic authentication prompt nor caches the credentials.
    credentials: "omit",
  }).catch(() => {
    throw new ApiError("unreachable", "the server does not respond");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new ApiError(
    error?.code ?? "unreachable",
    error?.message ?? `a proxy responded with status ${response.status}`,
  );
}

/** @param {string} method @param {string} path @param {Query} query @param {RequestOptions} options */
async function sendAuthenticatedRequest(method, path, query, options) {
  const authorization = sessionStorage.getItem(AUTHORIZATION_STORAGE_KEY);
  try {
    return await sendRequest(authorization ?? "", method, path, query, options);
  } catch (error) {
    if (hasErrorCode(error, "unauthenticated") && authorization === sessionStorage.getItem(AUTHORIZATION_STORAGE_KEY)) {
      sessionStorage.removeItem(AUTHORIZATION_STORAGE_KEY);
      dispatchEvent(new Event("loginended"));
    }
    throw error;
  }
}

/** @param {string} path @param {Query} query */
export async function get(path, query = {}) {
  return (
    await sendAuthenticatedRequest("GET", path, query, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) })
  ).json();
}

/** @param {string} path @param {Query} query @param {RequestOptions} options */
export async function post(path, query, options = {}) {
  return (await sendAuthenticatedRequest("POST", path, query, options)).json();
}

/**
 * Reads a JSON Lines response, passes items and progress to the callbacks, and returns its result.
 * @param {string} method @param {string} path @param {Query} query
 * @param {RequestOptions & { onItem?: (item: any) => void, onProgress?: (done: number, total: number) => void }} options
 */
export async function readStream(method, path, query, options) {
  const response = await sendAuthenticatedRequest(method, path, query, options);
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (;;) {
    const chunk = await reader?.read().catch(() => undefined);
    if (!chunk || chunk.done) throw new ApiError("unreachable", "the response is truncated");
    const lines = (partialLine + chunk.value).split("\n");
    partialLine = lines.pop() ?? "";
    for (const line of lines.map(parseWithRawValues)) {
      if (line.error) throw new ApiError(line.error.code, line.error.message);
      if ("result" in line) return line.result;
      if (line.progress) options.onProgress?.(line.progress.done, line.progress.total);
      else options.onItem?.(line.item);
    }
  }
}
