"""A search's trace, drawn as a tree."""

from collections.abc import Iterator, Sequence

from .. import TraceStep


def draw(trace: Sequence[TraceStep]) -> Iterator[tuple[str, str, bool]]:
    """Each line's guides, its label, and whether it leads to a result. A run without forks is one line."""
    children: dict[tuple[int, int], list[int]] = {}
    for depth, step in enumerate(trace):
        for at, ancestor in enumerate(step.ancestors):
            children.setdefault((depth, ancestor), []).append(at)

    def branches(depth: int, parent: int, indent: str) -> list[tuple[int, int, str, bool]]:
        # Pruned branches come first, so that the result reads on below them without indenting further.
        found = sorted(children.get((depth, parent), ()), key=lambda at: (trace[depth].kept[at], -at))
        return [(depth, at, indent, at == found[-1]) for at in reversed(found)]

    stack = branches(0, -1, "")
    while stack:
        depth, at, indent, last = stack.pop()
        text, kept = trace[depth].pieces[at], trace[depth].kept[at]
        while len(only := children.get((depth + 1, at), [])) == 1 and trace[depth + 1].kept[only[0]] == kept:
            depth, at = depth + 1, only[0]
            text += trace[depth].pieces[at]
        label = f"{text.decode(errors='replace')!r} {trace[depth].weights[at]:.2f}"
        below = (depth + 1, at) in children
        trunk = last and kept and below
        yield indent + ("│ " if trunk else "└─" if last else "├─"), label, kept
        stack += branches(depth + 1, at, indent + ("" if trunk else "  " if last else "│ "))
