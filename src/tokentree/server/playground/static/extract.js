// A record, with each quote marked in the text that it came from.

import { cost, count, element, folded, note, percent, scrollable, titled } from "./dom.js";
import { Problem, isObject, readJson, readNumber, readText } from "./fields.js";
import { Panel } from "./panel.js";
import { call } from "./server.js";

export function setUpExtract() {
  new Panel("extract", extract);
}

async function extract(fields, view, signal) {
  const text = readText(fields.text, "Paste a text to extract from.");
  const schema = readJson(fields.schema, "the schema");
  if (!isObject(schema)) throw new Problem("The schema must be a JSON object, in braces.", { field: fields.schema });
  const body = { text, schema, instruction: fields.instruction.value, max_tokens: readNumber(fields.tokens) };
  const result = await call("v1/extract", body, signal).catch((error) => {
    if (error.code !== "incomplete") throw error;
    throw new Problem("The record was cut short. Raise the token limit, or ask for fewer fields.", {
      evidence: error.text ? titled("What was written before the cut", element("pre", "", error.text)) : undefined,
    });
  });

  const rows = leaves(result.value, "", []).map((leaf) => ({ ...result.fields[leaf.pointer], ...leaf }));
  const quotes = rows.filter((row) => row.span && row.span[0] < row.span[1]);
  if (quotes.length) view.append(titled("Quotes in the text", highlighted(text, quotes)));
  const json = scrollable(element("pre", "", JSON.stringify(result.value, null, 2)), "The record as JSON");
  view.append(table(rows), folded("The record as JSON", json));
  view.append(note(`Confidence is how sure the model was, not a promise that it is right. ${cost(result.stats)}`));
  return `Extracted ${count(rows.length, "value")}, with ${count(quotes.length, "quote")}.`;
}

/** The values that hold no others, each with its JSON pointer and a name to show. */
function leaves(value, pointer, path) {
  const members = typeof value === "object" && value !== null && !JSON.isRawJSON?.(value) ? Object.entries(value) : [];
  if (!members.length) return [{ pointer, value, name: path.join(" › ") || "value" }];
  return members.flatMap(([key, member]) => {
    const escaped = key.replaceAll("~", "~0").replaceAll("/", "~1");
    return leaves(member, `${pointer}/${escaped}`, [...path, Array.isArray(value) ? Number(key) + 1 : key]);
  });
}

/** Quotes may overlap, so the text is cut at every end of one. Spans count code points, as `[...text]` does. */
function highlighted(text, quotes) {
  const characters = [...text];
  const cuts = [...new Set([0, characters.length, ...quotes.flatMap((quote) => quote.span)])].sort((a, b) => a - b);
  const box = element("pre", "source");
  cuts.slice(1).forEach((end, at) => {
    const piece = characters.slice(cuts[at], end).join("");
    const covering = quotes.filter(({ span }) => span[0] < end && end <= span[1]);
    const title = covering.map((quote) => quote.name).join(", ");
    box.append(covering.length ? Object.assign(element("mark", "", piece), { title }) : piece);
    for (const { name, span, confidence } of covering) {
      if (span[1] === end) box.append(element("span", "badge", confidence == null ? name : `${name} ${percent(confidence)}`));
    }
  });
  requestAnimationFrame(() => {
    box.scrollTop = box.querySelector("mark").getBoundingClientRect().top - box.getBoundingClientRect().top - 60;
  });
  return box;
}

function table(rows) {
  const head = element("tr", "", element("th", "", "Field"), element("th", "", "Value"), element("th", "share", "Confidence"));
  const body = rows.map(({ name, value, confidence }) => {
    const shown = typeof value === "string" && value ? value : JSON.stringify(value);
    const sure = confidence == null ? "not known" : percent(confidence);
    return element("tr", "", element("th", "", name), element("td", "", shown), element("td", "share", sure));
  });
  return element("table", "", element("thead", "", head), element("tbody", "", ...body));
}
