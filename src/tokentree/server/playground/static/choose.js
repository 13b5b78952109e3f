// Options and their probabilities, as bars.

import { count, element, folded, note, percent, quoted } from "./dom.js";
import { Problem, readText } from "./fields.js";
import { Panel } from "./panel.js";
import { call } from "./server.js";

const SHOWN = 10;

export function setUpChoose() {
  new Panel("choose", choose);
}

async function choose(fields, view, signal) {
  const prompt = readText(fields.text, "Type a prompt for the options to continue.");
  const lines = fields.options.value.split("\n").map((line) => line.trim()).filter(Boolean);
  const options = [...new Set(lines)];
  if (options.length < 2) {
    throw new Problem("Give at least two different options, one on each line.", { field: fields.options });
  }
  const choice = await call("v1/choose", { prompt, options }, signal);

  const ranked = Object.entries(choice.probabilities).sort((a, b) => b[1] - a[1]);
  const rest = ranked.slice(SHOWN);
  view.append(bars(ranked.slice(0, SHOWN), choice.value));
  if (rest.length) {
    const together = percent(rest.reduce((sum, [, share]) => sum + share, 0));
    view.append(folded(`${count(rest.length, "more option")}, with ${together} in all`, bars(rest, choice.value)));
  }
  view.append(note(remarks(choice, options.length - ranked.length, lines.length - options.length).join(" ")));
  return `Chose ${quoted(choice.value)}.`;
}

function bars(ranked, chosen) {
  const grid = element("div", "bars");
  for (const [option, share] of ranked) {
    const bar = element("div", "bar");
    bar.style.width = `${100 * share}%`;
    const name = element("span", option === chosen ? "option chosen" : "option", option);
    grid.append(name, element("div", "track", bar), element("span", "share", percent(share)));
  }
  return grid;
}

function remarks({ mass, estimated, error_bound: bound }, unscored, repeated) {
  const said = [];
  if (mass !== null) said.push(`The bars divide up the ${percent(mass)} chance that the model writes any of the options.`);
  if (estimated) said.push("The remote model gives only estimates.");
  else if (bound >= 0.001) said.push(`Each share may be off by up to ${percent(bound)}.`);
  if (unscored) said.push(`The model gave no probability for ${count(unscored, "option")}.`);
  if (repeated) said.push(`Left out ${count(repeated, "repeated option")}.`);
  return said;
}
