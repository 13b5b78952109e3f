// The same completion with and without healing, coloured by where each piece came from.

import { element, keepButton, quoted, titled } from "./dom.js";
import { Problem, readText } from "./fields.js";
import { Panel } from "./panel.js";
import { stream } from "./server.js";

const TOKENS = 12;
const SOURCES = {
  given: "your text",
  healed: "healed token",
  model: "written by the model",
  lookup: "guessed from earlier text",
  draft: "guessed by the draft model",
  prediction: "guessed from a prediction",
  forced: "forced by a grammar",
};

export function setUpComplete() {
  const { text } = new Panel("heal", complete).fields;
  text.selectionStart = text.value.length;
}

async function complete({ text, infill }, view, signal) {
  readText(text, "Type some text to complete.");
  const prompt = text.value.slice(0, text.selectionEnd);
  const rest = text.value.slice(text.selectionEnd);
  const suffix = infill.checked ? rest : undefined;
  if (!prompt && !suffix) {
    throw new Problem("There is no text before the cursor. Put the cursor where the text should go on.", { field: text });
  }
  const selected = text.selectionStart < text.selectionEnd ? "Completed from the end of the selection. " : "";

  const boxes = { off: element("pre"), auto: element("pre") };
  const legend = element("div", "legend");
  view.append(element("div", "pair", titled("Healing off", boxes.off), titled("Healing on", boxes.auto)), legend);

  function add(box, source, piece) {
    if (!piece) return;
    // A line break has no width to colour.
    const shown = source === "healed" ? piece.replaceAll("\n", "↵\n") : piece;
    box.append(Object.assign(element("span", source, shown), { title: SOURCES[source] }));
    const used = Object.keys(SOURCES).filter((name) => view.querySelector(`pre .${name}`));
    legend.replaceChildren(...used.map((name) => element("span", name, SOURCES[name])));
  }

  async function write(heal) {
    const box = Object.assign(boxes[heal], { id: `heal-${heal}` });
    const result = { text: "", healed: "" };
    add(box, "given", prompt.match(/[^\n]{0,80}\n?$/u)[0]);
    const body = { prompt, suffix, heal, max_tokens: TOKENS, temperature: 0 };
    const totals = await stream("v1/completions", body, signal, (choice) => {
      add(box, choice.source, choice.text);
      result.text += choice.text;
      if (choice.source === "healed") result.healed += choice.text;
    });
    if (!result.text) box.append(element("em", "note", " (nothing written) "));
    add(box, "given", rest.match(/^\n?[^\n]{0,80}/u)[0]);
    return { ...result, mode: totals.heal };
  }

  try {
    const [off, on] = await Promise.all([write("off"), write("auto")]);
    if (on.text) view.append(keepButton(text, prompt + on.text + rest, "Use the healed completion", "Take it out again"));
    return selected + verdict(off, on);
  } catch (error) {
    if (!error.reason?.includes("no infill tokens")) throw error;
    throw new Problem("This model cannot use the text after the cursor. Untick that box, or serve an infill model.", {
      field: infill,
    });
  }
}

function verdict(off, on) {
  if (!on.text && !off.text) return "The model wrote nothing: it takes the text to be complete here.";
  const outcome = on.text === off.text ? "Both completions are the same." : "The completions differ.";
  if (on.healed) return `Healing finished the token at the cursor with ${quoted(on.healed)}. ${outcome}`;
  if (on.mode === "off") return `Healing is not available for this text on this model. ${outcome}`;
  return `No token needed healing at the cursor. ${outcome}`;
}
