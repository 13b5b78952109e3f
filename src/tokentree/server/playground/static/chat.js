// A conversation. A turn joins it once its reply is over or the next is sent, so a stopped or failed one can be sent again.

import { cost, element, note } from "./dom.js";
import { Problem, isObject, readJson, readNumber, readText } from "./fields.js";
import { Panel } from "./panel.js";
import { Reply, turn } from "./reply.js";
import { stream } from "./server.js";

const transcript = document.getElementById("transcript");
const turns = document.getElementById("turns");
const answers = document.getElementById("answers");
let messages = [];
/** The tool calls that wait for a result, each with the field for it. */
let waiting = [];
/** While a reply streams, this adds its turn to the conversation as it stands. */
let keepUnfinished = null;

export function setUpChat() {
  const panel = new Panel("chat", send);
  const { text, tools, toolChoice, clear } = panel.fields;
  text.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    event.stopPropagation();
    panel.form.requestSubmit();
  });
  panel.form.addEventListener("submit", () => keepUnfinished?.(), { capture: true });
  const showTools = () => (tools.parentElement.hidden = !toolChoice.value);
  toolChoice.addEventListener("change", showTools);
  addEventListener("pageshow", showTools); // By then the browser has restored the controls.
  clear.addEventListener("click", () => {
    panel.clear();
    messages = [];
    turns.replaceChildren();
    waitFor([], text);
    text.focus();
  });
}

async function send(fields, view, signal) {
  const sent = waiting.length ? readResults() : [readMessage(fields.text)];
  const body = { ...readSettings(fields), messages: [...messages, ...sent.map(({ message }) => message)] };
  const reply = new Reply();
  view.append(...sent.map(({ message, title }) => turn(message.role, title, element("p", "", message.content))));
  view.append(reply.element);
  transcript.scrollTop = transcript.scrollHeight;

  function keep(isCut) {
    if (isCut) following(() => reply.element.append(note("Cut short here.")));
    messages = [...body.messages, reply.message(isCut)];
    following(() => turns.append(...view.children));
  }

  // To send the same again is to start over.
  keepUnfinished = () => !waiting.length && fields.text.value !== sent[0].message.content && keep(true);
  signal.addEventListener("abort", () => (keepUnfinished = null));
  const { finish, stats } = await stream("v1/chat/completions", body, signal, ({ delta }) => {
    following(() => reply.add(delta));
  }).catch((error) => {
    throw explained(error, fields);
  });
  signal.throwIfAborted();

  const isCut = finish === "length";
  keep(isCut);
  // The user may have begun the next message meanwhile.
  if (fields.text.value === sent[0].message.content) fields.text.value = "";
  waitFor(messages.at(-1).tool_calls ?? [], fields.text);
  if (isCut) return `The reply was cut short by the token limit or the model’s context. ${cost(stats)}`;
  return waiting.length ? `Type what the tool would answer, then send it. ${cost(stats)}` : cost(stats);
}

function readMessage(field) {
  return { title: "You", message: { role: "user", content: readText(field, "Type a message to send.") } };
}

function readResults() {
  return waiting.map(({ id, title, field }) => {
    const content = readText(field, "Type the tool’s result, or start a new chat.");
    return { title, message: { role: "tool", tool_call_id: id, content } };
  });
}

function readSettings({ think, toolChoice, tools, tokens }) {
  const settings = { max_tokens: readNumber(tokens), temperature: 0 };
  if (think.value) settings.think = JSON.parse(think.value);
  if (!toolChoice.value) return settings;
  // A model that had to call a tool after every result would never answer.
  return { ...settings, tools: readTools(tools), tool_choice: waiting.length ? "auto" : toolChoice.value };
}

function readTools(field) {
  const listed = [readJson(field, "the list of tools")].flat();
  const tools = listed.map((tool) => tool?.function ?? tool);
  if (!tools.length || !tools.every((tool) => isObject(tool) && tool.name)) {
    throw new Problem("List at least one tool, and give each a name.", { field });
  }
  return tools.map((tool) => ({ type: "function", function: tool }));
}

function explained(error, { think }) {
  if (error.code === "context_length_exceeded") {
    return new Problem("The conversation is more than the model can hold. Shorten the message, or start a new chat.");
  }
  if (error.reason?.includes("no place for reasoning")) {
    return new Problem("This model cannot think. Set Thinking to the model’s default.", { field: think });
  }
  return error;
}

/** Shows a field for each call's result in place of the message's field, or that one again if there are no calls. */
function waitFor(calls, text) {
  const hadFocus = text.form.contains(document.activeElement);
  waiting = calls.map(({ id, function: { name } }, at) => {
    const title = calls.length > 1 ? `Result of call ${at + 1}, ${name}` : `Result of ${name}`;
    return { id, title, field: element("input") };
  });
  answers.replaceChildren(...waiting.map(({ title, field }) => element("label", "", title, field)));
  text.parentElement.hidden = waiting.length > 0;
  if (hadFocus) (waiting[0]?.field ?? text).focus({ preventScroll: true });
}

/** Keeps the end of the conversation in view through a change, unless the user has scrolled away from it. */
function following(change) {
  const wasAtEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 40;
  change();
  if (wasAtEnd) transcript.scrollTop = transcript.scrollHeight;
}
