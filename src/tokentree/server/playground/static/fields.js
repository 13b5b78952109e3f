// Reading what the user typed, and saying what is wrong with it.

/** A failure whose message is ready to show. `field` is where to mend it, and `evidence` is an element to show. */
export class Problem extends Error {
  constructor(message, { field, evidence } = {}) {
    super(message);
    Object.assign(this, { field, evidence });
  }
}

export function readText(field, whenEmpty) {
  if (!field.value.trim()) throw new Problem(whenEmpty, { field });
  return field.value;
}

export function readNumber(field, name = "The token limit") {
  const number = field.valueAsNumber;
  const [least, most] = [Number(field.min), Number(field.max)];
  if (!Number.isInteger(number) || number < least || number > most) {
    throw new Problem(`${name} must be a whole number from ${least} to ${most.toLocaleString("en")}.`, { field });
  }
  return number;
}

/** An integer too large for a JavaScript number keeps its digits, for `JSON.stringify` to write again. */
export function parseJson(text) {
  return JSON.parse(text, (_, value, context) => {
    return context && Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(context.source) : value;
  });
}

export function readJson(field, name) {
  const text = readText(field, `Type ${name} first.`);
  try {
    return parseJson(text);
  } catch (error) {
    const line = error.message.match(/line (\d+)/)?.[1];
    const where = line ? ` near line ${line}` : "";
    throw new Problem(`There is a mistake in ${name}${where}: it is not valid JSON.`, { field });
  }
}

export function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
