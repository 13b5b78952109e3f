"""Dynamic references, whose target depends on the way by which they are reached.

A resource is the root or a subschema with an `$id`. A dynamic reference to an anchor means the first anchor of that
name among the resources on the way. So a subschema is read once for each scope in which it is reached.
"""

from typing import Any

from referencing import Specification

from ...errors import InputError

Scope = frozenset[tuple[str, int]]
"""The name of each dynamic anchor on the way, and the identity of the first resource that has it."""

_MOST_SCOPES = 100  # Each can take another copy of the whole schema, and n anchors can make 2ⁿ of them.
_RECURSIVE = ""  # Draft 2019-09's `$recursiveAnchor`, which is the target of the reference "#".


class Scopes:
    def __init__(self, draft: Specification[Any]) -> None:
        self._draft = draft
        self._anchors: dict[int, dict[str, tuple[Any, Any]]] = {}
        """For each resource, the subschema and the resolver of each dynamic anchor."""
        self._seen: set[Scope] = set()

    def enter(self, scope: Scope, resolver: Any) -> Scope:
        """The scope inside the resolver's resource."""
        resource, bound = self._resource(resolver), dict(scope)
        return scope | {(name, resource) for name in self._anchors[resource] if name not in bound}

    def count(self, scope: Scope) -> None:
        self._seen.add(scope)
        if len(self._seen) > _MOST_SCOPES:
            raise InputError(f"the schema's dynamic anchors combine in over {_MOST_SCOPES} ways; use plain $ref")

    def resolve(self, keyword: str, reference: str, resolver: Any, scope: Scope) -> tuple[Any, Any]:
        """The target, and the resolver for the references in it."""
        uri, _, name = reference.partition("#")
        if not name.startswith("/") and (name or keyword == "$recursiveRef"):
            resource = self._resource(resolver.lookup(f"{uri}#").resolver)
            if name in self._anchors[resource]:
                return self._anchors[resource if keyword == "$ref" else dict(scope).get(name, resource)][name]
        found = resolver.lookup(reference)
        return found.contents, found.resolver

    def _resource(self, resolver: Any) -> int:
        """The identity of the resolver's resource, whose anchors are then known."""
        root = resolver.lookup("#").contents
        if id(root) not in self._anchors:
            anchors = self._anchors[id(root)] = {}
            if isinstance(root, dict) and root.get("$recursiveAnchor") is True:
                anchors[_RECURSIVE] = root, resolver
            parts = [root]
            for part in parts:  # It grows by the subschemas that are no resources of their own.
                if isinstance(part, dict) and (part is root or "$id" not in part):
                    if isinstance(name := part.get("$dynamicAnchor"), str):
                        anchors[name] = part, resolver
                    parts += self._draft.subresources_of(part)
        return id(root)
