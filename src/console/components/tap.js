// The tap view, which streams samples of the input and output events of one graph node.

import { readStream } from "../lib/api.js";
import { html, patchChildren } from "../lib/dom.js";
import { capitalize, formatCoordinates } from "../lib/format.js";
import { createPlaygroundButton } from "../pages/playground.js";
import { createJsonBlock, decodeText } from "./event.js";
import { createBadge, createButton, createCard, createErrorAlert, createHint } from "./widgets.js";

/** @import { Content, Sample } from "../types.d.ts" */

const SAMPLES_PER_SECOND = 2;
/** The tap ends after this many samples, so that a tap left open does not keep loading the server. */
const MAX_SAMPLES = 20;
const OUTCOME_TONES = /** @type {const} */ ({ passed: "good", filtered: "plain", failed: "bad" });

/** @param {Content} content */
const getContentText = (content) => content.value ?? decodeText(content.raw);

/** @param {Sample} sample */
function renderSample({ source, in: inputs, out, outcome, error }) {
  const origin = "topic" in source ? formatCoordinates(source) : `summary of ${source.correlationId}, ${source.status}`;
  /** @param {string} title @param {Content[]} contents @param {Element} placeholder */
  const renderColumn = (title, contents, placeholder) =>
    html(
      "div",
      "stack tight",
      html("h3", {}, title),
      contents.length > 0 ? contents.map(getContentText).map(createJsonBlock) : placeholder,
    );
  const outcomeBadge = createBadge(OUTCOME_TONES[outcome], capitalize(outcome));
  return html(
    "li",
    "stack tight",
    html(
      "div",
      "heading",
      html("code", {}, origin),
      outcomeBadge,
      inputs[0] && createPlaygroundButton(getContentText(inputs[0]), "quiet align-end"),
    ),
    html(
      "div",
      "columns",
      renderColumn("In", inputs, createHint("Nothing")),
      renderColumn("Out", out, error ? html("p", "notice bad", error) : createHint("Nothing")),
    ),
  );
}

/**
 * Shows the tap in `root` until `signal` aborts.
 * @param {Element} root @param {string} name @param {string} uid @param {AbortSignal} signal
 * @param {() => void} onClose
 */
export function showTap(root, name, uid, signal, onClose) {
  const [status, sampleList] = [html("div", "heading"), html("ol", "samples")];
  const streamSamples = async () => {
    patchChildren(status, createHint("Connecting…"));
    sampleList.replaceChildren();
    const options = {
      signal,
      onProgress: () =>
        patchChildren(status, createHint(`Listening for the next ${MAX_SAMPLES} events that the job commits…`)),
      onItem: (/** @type {Sample} */ sample) => sampleList.append(renderSample(sample)),
    };
    const query = { name, uid, rate: SAMPLES_PER_SECOND, "max-messages": MAX_SAMPLES };
    const endMessage = await readStream("GET", "/processing/jobs/tap", query, options).then(
      () => createHint(`These are ${MAX_SAMPLES} samples.`),
      createErrorAlert,
    );
    patchChildren(status, endMessage, createButton("Listen again", streamSamples));
  };
  root.replaceChildren(
    createCard(`Tap on ${uid}`, createButton("Close", onClose, "quiet align-end"), status, sampleList),
  );
  streamSamples();
}
