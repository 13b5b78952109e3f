// From a search's trace, which has a node for each token, to a tree of readable text.

/**
 * Returns the branches that leave the prompt, and how many dropped ones were `hidden` for having no whole character.
 * A branch has `text`, a log `weight` and `children`. `rank` is that of the best finalist below it, counted from 1,
 * or Infinity. A finalist's last branch has its `choice`.
 */
export function buildTree(choices, withDropped) {
  const { root, ends } = tokenTree(choices[0].trace, withDropped);
  rankFinalists(ends, choices);
  const tally = { hidden: 0 };
  return { branches: branchesBelow(root, tally), hidden: tally.hidden };
}

function tokenTree(trace, withDropped) {
  const root = { whole: "", pending: [], children: [] };
  const kept = [];
  let previous = [];
  for (const step of trace) {
    previous = step.ancestors.map((ancestor, at) => {
      if (!step.kept[at] && !withDropped) return null;
      const parent = previous[ancestor] ?? root;
      const { text, pending } = wholeCharacters([...parent.pending, ...step.bytes[at]]);
      const node = { text, pending, parent, whole: parent.whole + text, weight: step.weights[at], children: [] };
      Object.assign(node, { rank: Infinity, kept: step.kept[at] });
      parent.children.push(node);
      if (node.kept) kept.push(node);
      return node;
    });
  }
  return { root, ends: kept.filter((node) => !node.children.some((child) => child.kept)) };
}

/** Splits off the bytes at the end that only begin a character. They wait for the next token. */
function wholeCharacters(bytes) {
  const last = bytes.findLastIndex((byte) => byte < 0x80 || byte >= 0xc0);
  const size = bytes[last] >= 0xf0 ? 4 : bytes[last] >= 0xe0 ? 3 : bytes[last] >= 0xc0 ? 2 : 1;
  const end = last + size > bytes.length ? last : bytes.length;
  const text = new TextDecoder("utf-8", { ignoreBOM: true }).decode(Uint8Array.from(bytes.slice(0, end)));
  return { text, pending: bytes.slice(end) };
}

/** The trace says which paths became results but not which result each is, so they are matched by their text. */
function rankFinalists(ends, choices) {
  const readable = (text) => text.replaceAll("\ufffd", "");
  ends.sort((a, b) => b.weight - a.weight);
  choices.forEach((choice, at) => {
    const free = ends.filter((node) => !node.choice);
    const end =
      free.find((node) => node.whole + (node.pending.length ? "\ufffd" : "") === choice.text) ??
      free.find((node) => readable(node.whole) === readable(choice.text));
    if (!end) return;
    end.choice = choice;
    for (let node = end; node.parent; node = node.parent) node.rank = Math.min(node.rank, at + 1);
  });
}

/** A token without text gives its place to its children, and an only child joins its parent. */
function branchesBelow(parent, tally) {
  const branches = parent.children.flatMap((node) => {
    const children = branchesBelow(node, tally);
    if (!node.text && !node.choice) {
      if (!node.children.length) tally.hidden += 1;
      return children;
    }
    const [only] = children;
    const joins = children.length === 1 && only.rank === node.rank;
    return [joins ? { ...only, text: node.text + only.text } : { ...node, children }];
  });
  return branches.sort((a, b) => (a.rank === b.rank ? b.weight - a.weight : a.rank - b.rank));
}

/** The branches where the finalists end, best first. */
export function finalists(branches) {
  const found = branches.flatMap((branch) => (branch.choice ? [branch] : finalists(branch.children)));
  return found.sort((a, b) => a.rank - b.rank);
}
