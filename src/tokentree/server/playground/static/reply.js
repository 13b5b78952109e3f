// The turns of a conversation as elements, and a reply that grows as it is streamed.

import { element, folded } from "./dom.js";

export function turn(role, title, ...children) {
  return element("div", `turn ${role}`, element("h3", "", title), ...children);
}

export class Reply {
  #thought = element("p");
  #reasoning = Object.assign(folded("Reasoning", this.#thought), { className: "reasoning", open: true, hidden: true });
  #answer = Object.assign(element("p", "answer"), { hidden: true });
  #calls = [];
  element = turn("assistant", "Model", this.#reasoning, this.#answer);

  add(delta) {
    if (delta.reasoning_content) {
      this.#reasoning.hidden = false;
      this.#thought.append(delta.reasoning_content);
    }
    if (delta.content) {
      this.#answer.hidden = false;
      this.#answer.append(delta.content);
    }
    for (const { index, id, function: { name, arguments: more } } of delta.tool_calls ?? []) {
      if (!this.#calls[index]) {
        this.#calls[index] = { id, name, code: element("code") };
        this.element.append(element("div", "call", element("h3", "", `Tool call: ${name}`), this.#calls[index].code));
      }
      this.#calls[index].code.append(more ?? "");
    }
  }

  /** In OpenAI's shape, for the next request. A reply that was cut short may end inside a call, so it keeps none. */
  message(isCut) {
    const message = { role: "assistant", content: this.#answer.textContent };
    if (this.#thought.textContent) message.reasoning_content = this.#thought.textContent;
    if (this.#calls.length && !isCut) {
      message.tool_calls = this.#calls.map(({ id, name, code }) => {
        return { id, type: "function", function: { name, arguments: code.textContent } };
      });
    }
    return message;
  }
}
