"""A search's trace, drawn as a tree."""

from collections.abc import Sequence

from .. import TraceStep
from . import display


def print_tree(trace: Sequence[TraceStep], *, dims: bool) -> None:
    """A run without forks is one line. With `dims`, a pruned branch is dimmed rather than labelled."""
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
        display.write(indent + ("│ " if trunk else "└─" if last else "├─"))
        display.write(label if kept or dims else f"{label} (pruned)", dim=dims and not kept)
        display.write("\n")
        stack += branches(depth + 1, at, indent + ("" if trunk else "  " if last else "│ "))
