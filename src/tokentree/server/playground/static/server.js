// Requests to the server. Whatever goes wrong becomes a `ServerError` with a sentence for the user.

import { parseJson } from "./fields.js";

export const UNREACHABLE = 0;

export class ServerError extends Error {
  /** `details` is the server's error object. */
  constructor(status, details = {}) {
    super(sentence(status, details));
    Object.assign(this, { status, code: details.code, text: details.text, reason: details.message ?? "" });
  }
}

function key() {
  return document.getElementById("key").value.trim();
}

function sentence(status, { code, message }) {
  if (status === UNREACHABLE) return "The server is not answering. Check that it is running, then try again.";
  if (status === 401) {
    return key() ? "That API key is wrong. Check it and try again." : "This server needs an API key. Type it in the key field.";
  }
  if (status === 403) {
    return `The server does not accept this page’s address. Start it with --allow-origin ${location.origin}`;
  }
  if (status === 413) return "That is more text than the server takes. Shorten it.";
  if (status === 429) return "The server is busy. Try again in a moment.";
  if (code === "context_length_exceeded") return "That is more text than the model can hold. Shorten it.";
  if (status === 502) return `The remote model behind this server failed: ${message}`;
  return `The server could not do that: ${message}`;
}

/** Fetching and reading fail in each browser's own words when the connection does. */
async function reach(promise) {
  try {
    return await promise;
  } catch (error) {
    throw error.name === "AbortError" ? error : new ServerError(UNREACHABLE);
  }
}

async function send(route, body, signal) {
  const headers = { "Content-Type": "application/json" };
  // A header holds bytes, and the server compares them with the key's UTF-8.
  if (key()) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key()))}`;
  const method = body ? "POST" : "GET";
  const response = await reach(fetch(route, { method, headers, body: JSON.stringify(body), signal }));
  if (response.ok) return response;
  // An answer without an error object comes from a proxy, or from a server that is shutting down.
  const details = (await response.json().catch(() => null))?.error;
  const isRefusal = details?.message || response.status < 500;
  throw new ServerError(isRefusal ? response.status : UNREACHABLE, details ?? { message: `status ${response.status}` });
}

export async function call(route, body, signal) {
  return reach((await send(route, body, signal)).text().then(parseJson));
}

/** Gives each streamed choice to `hear`. Returns the totals of the last event, and the `finish` reason. */
export async function stream(route, body, signal, hear) {
  const request = { ...body, stream: true, stream_options: { include_usage: true } };
  let totals, finish;
  for await (const data of events(await send(route, request, signal))) {
    if (data === "[DONE]") return { ...totals, finish };
    const event = JSON.parse(data);
    if (event.error) throw new ServerError(500, event.error);
    if (event.stats) totals = event;
    for (const choice of event.choices) {
      finish = choice.finish_reason ?? finish;
      hear(choice);
    }
  }
  throw new ServerError(UNREACHABLE);
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (true) {
    const { done, value } = await reach(reader.read());
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    yield* lines.filter((line) => line.startsWith("data: ")).map((line) => line.slice("data: ".length));
  }
}
