// An edit: its diff, the parts that were rewritten, and the new file.

import { cost, count, element, folded, keepButton, note, scrollable, titled } from "./dom.js";
import { Problem, readNumber, readText } from "./fields.js";
import { Panel } from "./panel.js";
import { call } from "./server.js";

export function setUpEdit() {
  new Panel("edit", edit);
}

async function edit(fields, view, signal) {
  const body = {
    text: readText(fields.text, "Paste a file to edit."),
    instruction: readText(fields.instruction, "Say what to change."),
    filename: fields.filename.value.trim() || undefined,
    scope: readScope(fields.scope.value.trim()),
    max_tokens: fields.tokens.value || fields.tokens.validity.badInput ? readNumber(fields.tokens) : undefined,
  };
  const result = await call("v1/edit", body, signal).catch((error) => {
    throw explained(error, fields);
  });

  if (result.diff) {
    const file = scrollable(element("pre", "edited", result.text), "The new file");
    view.append(titled("Diff", diff(result.diff)), folded("The new file", file));
  }
  view.append(note(cost(result.stats)));
  if (result.diff) view.append(keepButton(fields.text, result.text, "Use the new file", "Bring back the previous file"));
  const parts = result.parts.length ? ` Parts rewritten: ${result.parts.join(", ")}.` : "";
  return (result.diff ? `Made ${count(result.changes.length, "change")}.` : "The model changed nothing.") + parts;
}

function readScope(text) {
  const lines = text.match(/^(\d+)(?:\s*[-–]\s*(\d+))?$/);
  return lines ? [Number(lines[1]), Number(lines[2] ?? lines[1])] : text || undefined;
}

function explained(error, fields) {
  const written = (title) => (error.text ? titled(title, element("pre", "", error.text)) : undefined);
  if (error.code === "incomplete") {
    const advice = fields.tokens.value ? "Raise the token limit, or name a smaller part." : "Try other words.";
    return new Problem(`The edit was cut short, so there is no new file. ${advice}`, {
      evidence: written("What was written before the cut"),
    });
  }
  if (error.code === "edit_refused") {
    const reason = error.reason.replace(/^the edit was refused: /, "");
    return new Problem(`The model’s edit was refused: ${reason}.`, { evidence: written("The refused file") });
  }
  if (error.code === "context_length_exceeded") {
    return new Problem("That is more than the model can rewrite at once. Name a smaller part.", { field: fields.scope });
  }
  return error;
}

function diff(text) {
  const box = element("pre", "diff");
  for (const line of text.slice(text.search(/^@@/m)).replace(/\n$/, "").split("\n")) {
    const tag = { "+": "ins", "-": "del" }[line[0]] ?? "span";
    box.append(element(tag, line[0] === "@" ? "given" : "", `${line}\n`));
  }
  return box;
}
