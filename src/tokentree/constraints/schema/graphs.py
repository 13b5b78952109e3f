"""A loosened schema while it is still a graph, with shared parts and cycles."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...deadline import check_deadline

_INLINE_DEPTH = 12  # llguidance reads at most 128 levels of JSON, so deeper parts go in $defs.

Json = dict[str, Any]


def _children(schema: Json) -> Iterator[Json]:
    found = [schema.get("items"), schema.get("additionalProperties")]
    found += [*schema.get("anyOf", ()), *schema.get("prefixItems", ())]
    found += [*schema.get("properties", {}).values(), *schema.get("patternProperties", {}).values()]
    return (child for child in found if isinstance(child, dict))


def _reachable(root: Json) -> list[Json]:
    schemas, known = [root], {id(root)}
    for schema in schemas:
        fresh = {id(child): child for child in _children(schema) if id(child) not in known}
        known.update(fresh)
        schemas += fresh.values()
    return schemas


def can_end(root: Json) -> bool:
    """Whether some value of finite depth fits."""
    schemas = _reachable(root)
    finite: set[int] = set()

    def ends(schema: Json) -> bool:
        if "anyOf" in schema:
            return any(id(option) in finite for option in schema["anyOf"])
        needed = []
        if schema.get("type") == "object":
            needed = [schema["properties"][name] for name in schema.get("required", ())]
        elif schema.get("type") == "array":
            needed = [*schema.get("prefixItems", ()), schema.get("items")][: schema.get("minItems", 0)]
        return all(not one or id(one) in finite for one in needed)

    while True:
        check_deadline()
        before = len(finite)
        finite.update(id(schema) for schema in reversed(schemas) if id(schema) not in finite and ends(schema))
        if len(finite) == before or id(root) in finite:
            return id(root) in finite


def with_definitions(root: Json) -> Json:
    """A tree that means the same as the graph at `root`: what is shared or very deep moves to `$defs`."""
    uses = Counter(id(child) for schema in _reachable(root) for child in _children(schema))
    uses[id(root)] += 1
    names: dict[int, str] = {}
    moved: list[Json] = []

    def place(schema: Any, depth: int) -> Any:
        if not isinstance(schema, dict):
            return schema
        large = next(_children(schema), None) is not None or len(schema.get("enum", ())) > 20
        if not large or (uses[id(schema)] == 1 and depth < _INLINE_DEPTH):
            return copy(schema, depth + 1)
        if id(schema) not in names:
            names[id(schema)] = f"d{len(names)}"
            moved.append(schema)
        return {"$ref": f"#/$defs/{names[id(schema)]}"}

    def copy(schema: Json, depth: int) -> Json:
        tree = dict(schema)
        for key, value in schema.items():
            if key in ("items", "additionalProperties"):
                tree[key] = place(value, depth)
            elif key in ("anyOf", "prefixItems"):
                tree[key] = [place(one, depth) for one in value]
            elif key in ("properties", "patternProperties"):
                tree[key] = {name: place(one, depth) for name, one in value.items()}
        return tree

    tree = copy(root, 0)
    definitions = {names[id(schema)]: copy(schema, 0) for schema in moved}  # The list grows as they are copied.
    return tree | {"$defs": definitions} if definitions else tree
