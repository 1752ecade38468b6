// Polls the server, except while the tab is hidden, and less often when responses are slow.

/** The interval is this multiple of the response time, which limits the load on the server. */
const INTERVAL_PER_RESPONSE_TIME = 100;
const MAX_INTERVAL_FACTOR = 5;

const pollRequests = new EventTarget();

/** Makes every poller send its request immediately, for use after a change. */
export function pollNow() {
  pollRequests.dispatchEvent(new Event("change"));
}

document.addEventListener("visibilitychange", () => document.hidden || pollNow());
addEventListener("online", pollNow);
addEventListener("offline", pollNow);

/**
 * @param {number} minIntervalSeconds @param {AbortSignal} signal
 * @param {() => Promise<unknown>} fetchData @param {(error: unknown) => void} onError
 */
export async function poll(minIntervalSeconds, signal, fetchData, onError) {
  let wake = () => {};
  // The interval uses the minimum of the last three response times, so one slow response does not lengthen it.
  let responseTimesMs = [0];
  pollRequests.addEventListener("change", () => wake(), { signal });
  signal.addEventListener("abort", () => wake());
  while (!signal.aborted) {
    // The promise is created before the request, so that a `pollNow` call during the request is not missed.
    const wakeUpPromise = new Promise((resolve) => {
      wake = () => resolve(undefined);
    });
    const startTime = performance.now();
    if (!document.hidden) await fetchData().catch((error) => signal.aborted || onError(error));
    responseTimesMs = [...responseTimesMs.slice(-2), performance.now() - startTime];
    const adaptiveIntervalMs = Math.min(
      Math.min(...responseTimesMs) * INTERVAL_PER_RESPONSE_TIME,
      minIntervalSeconds * 1000 * MAX_INTERVAL_FACTOR,
    );
    const timer = setTimeout(wake, Math.max(minIntervalSeconds * 1000, adaptiveIntervalMs));
    await wakeUpPromise;
    clearTimeout(timer);
  }
}
