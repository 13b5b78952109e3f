// The header: which model is served, whether the server answers, and the API key.

import { UNREACHABLE, call } from "./server.js";

const RETRY_MS = 2000;

const status = document.getElementById("model");
const access = document.getElementById("access");
const key = document.getElementById("key");
let asking, retry;

/** Asks the server for its model, and goes on asking while it does not answer. */
export async function refreshHeader({ takesFocus = true } = {}) {
  clearTimeout(retry);
  asking?.abort();
  const { signal } = (asking = new AbortController());
  try {
    const { data } = await call("v1/models", undefined, signal);
    show(data[0].id, "");
    key.ariaInvalid = null;
    document.dispatchEvent(new Event("connected"));
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === UNREACHABLE) {
      show("The server is not answering. Trying again…", "error");
      retry = setTimeout(refreshHeader, RETRY_MS);
      return;
    }
    show(error.message, "error");
    if (error.status === 401) askForKey(takesFocus);
  }
}

function show(text, className) {
  // A screen reader would announce even the same text again.
  if (status.textContent !== text) Object.assign(status, { textContent: text, className });
}

function askForKey(takesFocus) {
  access.hidden = false;
  key.ariaInvalid = key.value ? "true" : null;
  if (!takesFocus) return;
  key.focus();
  key.select();
}

export function setUpHeader() {
  access.addEventListener("submit", (event) => {
    event.preventDefault();
    show("Checking the key…", "");
    refreshHeader();
  });
  key.addEventListener("change", () => refreshHeader({ takesFocus: false }));
  show("Connecting…", "");
  refreshHeader();
}
