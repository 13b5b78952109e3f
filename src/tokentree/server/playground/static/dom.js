// Building elements and writing numbers. Strings only ever become text nodes.

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** Lets the keyboard reach a box that may scroll. */
export function scrollable(box, name) {
  return Object.assign(box, { tabIndex: 0, role: "group", ariaLabel: name });
}

export function titled(title, box) {
  return element("div", "", element("h3", "", title), scrollable(box, title));
}

export function folded(title, ...children) {
  return element("details", "", element("summary", "", title), ...children);
}

/** Puts `text` in the field. A second press, under the second label, brings back what was there. */
export function keepButton(field, text, ...labels) {
  const button = Object.assign(element("button", "", labels[0]), { type: "button" });
  button.addEventListener("click", () => {
    [field.value, text] = [text, field.value];
    button.textContent = labels.reverse()[0];
  });
  return button;
}

export function note(text) {
  return element("p", "note", text);
}

export function count(number, noun) {
  const plural = /(s|ch)$/.test(noun) ? `${noun}es` : `${noun}s`;
  return `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
}

/** Never rounds a doubt to 100%, nor a chance to 0%. */
export function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  if (share > 0.999 && share < 1) return ">99.9%";
  return `${(100 * share).toFixed(1)}%`;
}

export function visible(text) {
  return text.replaceAll("\n", "↵").replaceAll("\t", "⇥");
}

export function quoted(text) {
  const characters = [...visible(text)];
  return `“${characters.slice(0, 60).join("")}${characters.length > 60 ? "…" : ""}”`;
}

/** The cost of a call, as a sentence. A remote model makes requests instead of passes. */
export function cost(stats) {
  const work = stats.requests ? count(stats.requests, "request") : count(stats.forward_passes, "pass");
  const guessed = stats.accepted_tokens ? `, ${stats.accepted_tokens.toLocaleString("en")} of them guessed ahead` : "";
  return `Wrote ${count(stats.completion_tokens, "token")}${guessed}, in ${work}.`;
}
