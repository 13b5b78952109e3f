// Typed questions about one text, and their answers' probabilities as bars.

import { count, element, folded, note, percent, quoted } from "./dom.js";
import { Problem, readText } from "./fields.js";
import { Panel } from "./panel.js";
import { call } from "./server.js";

const SHOWN = 10;
const FIRST_QUESTIONS = [
  ["How does the writer feel?", "choice", "pleased\nangry\npuzzled\nindifferent"],
  ["Does the writer ask for a refund?", "predicate", ""],
  ["How urgent is it?", "score", "can wait\nthis week\ntoday"],
];

export function setUpChoose() {
  const { form, fields } = new Panel("choose", (fields, view, signal) => choose(form, view, signal));
  for (const question of FIRST_QUESTIONS) addQuestion(form, ...question);
  fields.add.addEventListener("click", () => addQuestion(form, "", "predicate", "").question.focus());
}

function fieldsOf(row) {
  return Object.fromEntries([...row.querySelectorAll("[name]")].map((field) => [field.name, field]));
}

function addQuestion(form, text, kind, options) {
  const row = form.querySelector("template").content.firstElementChild.cloneNode(true);
  const fields = fieldsOf(row);
  const fitKind = () => (fields.options.parentElement.hidden = fields.kind.value === "predicate");
  [fields.question.value, fields.kind.value, fields.options.value] = [text, kind, options];
  fitKind();
  fields.kind.addEventListener("change", fitKind);
  fields.remove.addEventListener("click", () => {
    row.remove();
    form.elements.add.focus();
  });
  form.querySelector(".questions").append(row);
  return fields;
}

function readQuestion(row) {
  const { question, kind, options } = fieldsOf(row);
  const asked = { type: kind.value, instructions: readText(question, "Type the question, or remove it.") };
  if (asked.type === "predicate") return asked;
  const lines = [...new Set(options.value.split("\n").map((line) => line.trim()).filter(Boolean))];
  if (lines.length < 2) throw new Problem("Give at least two different options, one on each line.", { field: options });
  if (asked.type === "score") return { ...asked, levels: lines.map((label) => ({ label })) };
  return { ...asked, choices: lines.map((value) => ({ value })) };
}

async function choose(form, view, signal) {
  const input = readText(form.elements.text, "Type a text to ask about.");
  const questions = [...form.querySelector(".questions").children].map(readQuestion);
  if (!questions.length) throw new Problem("Add a question first.", { field: form.elements.add });
  const { answers, estimated } = await call("v1/decisions", { input, questions }, signal);
  const chosen = answers.map((answer, at) => show(view, questions[at].instructions, answer));
  if (estimated) view.append(note("The remote model gives only estimates."));
  return `Chose ${chosen.map(quoted).join(", ")}.`;
}

/** Returns the likeliest answer. Levels keep their order. */
function show(view, question, answer) {
  const shares = answer.probabilities?.map((one) => [one.label ?? one.value, one.probability]) ?? [
    ["yes", answer.probability],
    ["no", 1 - answer.probability],
  ];
  const ranked = shares.toSorted((a, b) => b[1] - a[1]);
  const [listed, best] = [answer.type === "score" ? shares : ranked, ranked[0][0]];
  view.append(element("h3", "", question), bars(listed.slice(0, SHOWN), best));
  const rest = listed.slice(SHOWN);
  if (rest.length) {
    const together = percent(rest.reduce((sum, [, share]) => sum + share, 0));
    view.append(folded(`${count(rest.length, "more option")}, with ${together} in all`, bars(rest, best)));
  }
  if (answer.type === "score") view.append(note(`The expected level is ${answer.score.toFixed(2)}, counted from 0.`));
  return best;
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
