// A beam search: its finalists, and the tree that led to them.

import { count, element, note, quoted, scrollable, visible } from "./dom.js";
import { Problem, readNumber, readText } from "./fields.js";
import { Panel } from "./panel.js";
import { call } from "./server.js";
import { buildTree, finalists } from "./tree.js";

export function setUpBeams() {
  new Panel("beams", search);
}

async function search(fields, view, signal) {
  const prompt = readText(fields.text, "Type a prompt to continue.");
  const beams = readNumber(fields.beams, "The number of beams");
  const body = { prompt, beams, n: beams, max_tokens: readNumber(fields.tokens), trace: true };
  const { choices } = await call("v1/completions", body, signal).catch((error) => {
    if (error.status !== 400 || !/\b(beams|trace)\b/.test(error.reason)) throw error;
    throw new Problem("The remote model behind this server cannot show a beam search.");
  });

  const draw = () => view.replaceChildren(...drawing(prompt, buildTree(choices, fields.dropped.checked)));
  fields.dropped.onchange = draw;
  draw();
  const best = choices[0].text.replace(/\ufffd$/, "");
  return best ? `Best: ${quoted(best)}` : "The best continuation has no whole character.";
}

function drawing(prompt, { branches, hidden }) {
  const start = element("div", "prompt given", visible(prompt.match(/.{0,80}$/su)[0]));
  const legend = [
    "The winner’s path is bold, and dropped branches are struck out.",
    "A percentage is the chance that the model writes everything up to there.",
    "Finalists are ranked by their average chance per token.",
  ];
  if (hidden) legend.push(`Not drawn: ${count(hidden, "dropped branch")} with no whole character.`);
  return [
    element("ol", "finalists", ...finalists(branches).map(finalist)),
    scrollable(element("div", "tree", start, list(branches)), "The search tree"),
    note(legend.join(" ")),
  ];
}

function finalist(branch) {
  const text = element("code", "", visible(branch.whole) || "(no text)");
  return element("li", branch.rank === 1 ? "best" : "", text, element("span", "note", remark(branch)));
}

function list(branches) {
  return element("ul", "", ...branches.map(item));
}

function item(branch) {
  const kind = branch.rank === 1 ? "winner" : branch.kept ? "kept" : "pruned";
  const label = visible(branch.text).replace(/^ +| +$/g, dots) || "(no more text)";
  const text = element(branch.kept ? "span" : "s", kind, label);
  const row = element("li", "", text, element("span", "note", remark(branch)));
  if (branch.choice) {
    row.append(branch.rank === 1 ? element("span", "badge first", "best") : element("span", "badge", `no. ${branch.rank}`));
  }
  if (branch.children.length) row.append(list(branch.children));
  return row;
}

function remark({ weight, choice, pending, children }) {
  if (choice?.finish_reason === "stop") return `${chance(weight)}, and ends there`;
  return pending.length && !children.length ? `${chance(weight)}, with part of a character` : chance(weight);
}

/** A long text's chance is tiny, so it keeps two digits at any size. */
function chance(weight) {
  const digits = weight / Math.LN10 + 2;
  if (digits >= -4) return `${Number((10 ** digits).toPrecision(2))}%`;
  const exponent = Math.floor(digits);
  return `${(10 ** (digits - exponent)).toFixed(1)}e${exponent}%`;
}

function dots(spaces) {
  return "·".repeat(spaces.length);
}
