// What every panel does: start a run, stop it, and say how it ended.

import { element } from "./dom.js";
import { Problem } from "./fields.js";
import { refreshHeader } from "./header.js";
import { ServerError } from "./server.js";

export class Panel {
  #running = null;
  #lacksKey = false;

  /**
   * `action(fields, view, signal)` draws into `view` and returns the sentence to show. Each run has a new
   * `view`, so an earlier result cannot stay on the page, nor arrive late.
   */
  constructor(id, action) {
    this.form = document.getElementById(id);
    this.fields = this.form.elements;
    this.form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#run(action);
    });
    this.form.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
        event.preventDefault();
        this.form.requestSubmit();
      }
    });
    this.form.addEventListener("input", (event) => (event.target.ariaInvalid = null));
    this.fields.stop.addEventListener("click", () => this.#end("Stopped."));
    document.addEventListener("connected", () => {
      if (this.#lacksKey) this.#say("The key was accepted. Try again.");
    });
  }

  /** Stops any run, and removes its result. */
  clear() {
    this.#end("");
    this.form.querySelector(".result").replaceChildren();
    for (const field of this.fields) field.ariaInvalid = null;
  }

  async #run(action) {
    this.clear();
    const { signal } = (this.#running = new AbortController());
    const view = element("div", "stack");
    this.form.querySelector(".result").append(view);
    this.fields.stop.disabled = false;
    this.#say("Working…");
    try {
      const message = await action(this.fields, view, signal);
      if (signal.aborted) return;
      this.#end(message);
      refreshHeader();
    } catch (error) {
      if (!signal.aborted) this.#fail(error, view);
    }
  }

  #fail(error, view) {
    const isExpected = error instanceof Problem || error instanceof ServerError;
    this.#end(isExpected ? error.message : "The page could not show the server’s answer.", "error");
    view.replaceChildren(...(error.evidence ? [error.evidence] : []));
    if (error.field) {
      error.field.ariaInvalid = "true";
      error.field.focus();
    }
    this.#lacksKey = error.status === 401;
    if (error instanceof ServerError) refreshHeader();
    if (!isExpected) reportError(error);
  }

  #end(message, className = "") {
    this.#running?.abort();
    // A button that is disabled while it has the focus leaves the keyboard nowhere.
    if (document.activeElement === this.fields.stop) this.form.querySelector("button:not([type])").focus();
    this.fields.stop.disabled = true;
    this.#say(message, className);
  }

  #say(value, className = "") {
    this.#lacksKey = false;
    Object.assign(this.form.querySelector("output"), { value, className });
  }
}
