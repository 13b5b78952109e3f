"""The public surface as text: names, arguments, fields, flags and routes.

`python -m tools.surface > tests/released.txt` pins it at a release.
"""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import typer

import tokentree
from tokentree.cli import app
from tokentree.options import ChoiceOptions, Options
from tokentree.server.app import create_app


def surface(model: tokentree.Model) -> set[str]:
    """One line for each thing that a program may rely on. A later release may add lines, and never drop one."""
    return {*_python(), *_options(), *_flags(), *_routes(model)}


def _python() -> Iterator[str]:
    yield from _parameters("create_app", create_app)
    for name in tokentree.__all__:
        value = getattr(tokentree, name)
        yield f"name {name}"
        if inspect.isfunction(value) or dataclasses.is_dataclass(value):
            yield from _parameters(name, value)
        if inspect.isclass(value):
            yield from (f"base {name} {base.__name__}" for base in value.__mro__[1:-1])
            for member in vars(value):
                if not member.startswith("_"):
                    yield f"member {name}.{member}"
                    if inspect.isfunction(method := getattr(value, member)):
                        yield from _parameters(f"{name}.{member}", method)


def _parameters(name: str, function: Callable[..., Any]) -> Iterator[str]:
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind == parameter.VAR_KEYWORD or parameter.name == "self":
            continue
        place = f" at {position}" if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else ""
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"parameter {name} {parameter.name}{place}{default}"


def _options() -> Iterator[str]:
    for method, kind in ("generate", Options), ("choose", ChoiceOptions):
        for name, field in kind.model_fields.items():
            yield f"option {method} {field.alias or name} = {field.default!r}"


def _flags() -> Iterator[str]:
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        for parameter in command.params:
            flags = (flag for flag in (*parameter.opts, *parameter.secondary_opts) if flag.startswith("-"))
            yield from (f"flag {name} {flag}" for flag in flags)


def _routes(model: tokentree.Model) -> Iterator[str]:
    described = create_app(model, "model").openapi()
    for path, methods in described["paths"].items():
        for method, route in methods.items():
            yield f"route {method} {path}"
            if body := route.get("requestBody"):
                schema = body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
                yield from (
                    f"body {path} {name}" for name in described["components"]["schemas"][schema]["properties"]
                )


if __name__ == "__main__":
    from tests.toy import Toy

    print(*sorted(surface(Toy())), sep="\n")
