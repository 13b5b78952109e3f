"""A Python type as a JSON Schema, with Pydantic's own validator wherever the schema says less than the type."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonRef
from pydantic_core import SchemaValidator, core_schema

from ...errors import ConstraintError, InputError
from .nodes import CHECKS
from .strings import CLOCK, DATE
from .validation import Check

_RECORDS = {"model", "dataclass", "typed-dict"}
_EXACT = {"any", "none", "bool", "int", "float", "str", "literal", "enum", "list", "tuple", "set", "frozenset"}
_EXACT |= {"dict", "union", "tagged-union", "nullable", "default", "definitions", "definition-ref", "arguments"}
_EXACT |= {"model-fields", "model-field", "typed-dict-field", "dataclass-args", "dataclass-field"} | _RECORDS
_KEYS = {"integer": "^(0|-?[1-9][0-9]{0,17})$", "number": r"^-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,15})?$"}
_KEYS |= {"boolean": "^(true|false)$"}

_adapter = lru_cache(maxsize=64)(pydantic.TypeAdapter)


def describe(schema: Any) -> tuple[str, Sequence[Check], Callable[[str], Any]]:
    """A schema or a type as JSON text, the checks to which that refers by number, and the reader of a value."""
    if isinstance(schema, str):
        return schema, (), json.loads
    try:
        if isinstance(schema, Mapping | bool):
            return json.dumps(schema, allow_nan=False, default=dict), (), json.loads
        return *_describe_type(schema, repr(schema)), partial(_validate, schema)
    except RecursionError:
        raise InputError("the schema nests too deeply; use $ref to flatten it") from None
    except (TypeError, ValueError, NameError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"schema must be a JSON Schema or a type that Pydantic knows: {cause:.200}") from None


@lru_cache(maxsize=64)
def _describe_type(kind: Any, spelling: str) -> tuple[str, Sequence[Check]]:
    """`spelling` keeps apart types that are equal, but list their members in another order."""
    core = pydantic.TypeAdapter(kind).core_schema
    generator = _Generator(core.get("definitions", []))
    return json.dumps(generator.generate(core)), generator.checks


def _validate(kind: Any, text: str) -> Any:
    try:
        return _adapter(kind).validate_json(text)
    except pydantic.ValidationError as error:
        raise ConstraintError(f"the output fits the JSON Schema, but a validator rejects it: {error}") from error


class _Part:
    """Validates one part of a type on its own."""

    def __init__(self, schema: Any, definitions: list[Any], config: Any) -> None:
        self._schema = schema
        self._definitions = definitions
        self._config = config

    @cached_property
    def _validator(self) -> SchemaValidator:
        others = [one for one in self._definitions if one.get("ref") != self._schema.get("ref")]
        if "ref" in self._schema:
            whole = core_schema.definition_reference_schema(self._schema["ref"])
            return SchemaValidator(core_schema.definitions_schema(whole, [*others, self._schema]), self._config)
        return SchemaValidator(core_schema.definitions_schema(self._schema, others), self._config)

    def __call__(self, text: str) -> str:
        try:
            self._validator.validate_json(text)
        except pydantic.ValidationError as error:
            return f"{text:.80} is rejected: {error.errors()[0]['msg']}"
        except Exception as error:  # A validator may be unready for a value that only a draft holds.
            return f"{text:.80} makes a validator raise {error!r}"
        return ""


class _Generator(GenerateJsonSchema):
    def __init__(self, definitions: list[Any]) -> None:
        super().__init__()
        self.checks: list[Check] = []
        self._core_definitions = definitions
        self._records: list[Any] = []
        self._whole: set[int] = set()
        """The records that have a validator which reads their other fields."""

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        is_record = schema["type"] in _RECORDS
        if is_record:
            self._records.append(schema)
        result = super().generate_inner(schema)
        if is_record:
            self._records.pop()
        if _reads_other_fields(schema) and self._records:
            self._whole.add(id(self._records[-1]))
            return result
        config = self._records[-1].get("config") if self._records else None
        if id(schema) not in self._whole and _is_exact(schema, config or {}):
            return result
        self.checks.append(_Part(schema, self._core_definitions, config))
        # Later uses of a named type see only its definition.
        named = "ref" in schema and "$ref" in result
        target = (self.get_schema_from_definitions(JsonRef(result["$ref"])) if named else None) or result
        target[CHECKS] = [*target.get(CHECKS, ()), len(self.checks) - 1]
        return result

    def datetime_schema(self, schema: Any) -> dict[str, Any]:
        if schema.get("tz_constraint") == "naive":  # The standard's format demands a time zone.
            return {"type": "string", "pattern": f"^{DATE}T{CLOCK}$"}
        return super().datetime_schema(schema)

    def url_schema(self, schema: Any) -> dict[str, Any]:
        result = super().url_schema(schema)
        if schemes := schema.get("allowed_schemes"):
            result["pattern"] = f"^({'|'.join(schemes).replace('+', '[+]')})://"
        return result

    def dict_schema(self, schema: Any) -> dict[str, Any]:
        """Pydantic's own leaves out most of what it demands of keys."""
        any_keys: Any = {key: value for key, value in schema.items() if key != "keys_schema"}
        result = super().dict_schema(any_keys)
        keys = self.generate_inner(schema["keys_schema"]) if "keys_schema" in schema else {}
        plain = self.resolve_ref_schema(keys)
        values = [plain["const"]] if "const" in plain else plain.get("enum")
        if values:
            keys = {"enum": [one if isinstance(one, str) else json.dumps(one) for one in values]}
        elif isinstance(kind := plain.get("type"), str) and kind in _KEYS:
            self.checks.append(_Part(schema["keys_schema"], self._core_definitions, None))
            keys = {"pattern": _KEYS[kind], CHECKS: [len(self.checks) - 1]}
        return result if keys in ({}, {"type": "string"}) else result | {"propertyNames": keys}


def _reads_other_fields(schema: Any) -> bool:
    """Whether this validator, or one that it wraps, is given the fields before it."""
    if isinstance(schema.get("function"), dict) and schema["function"]["type"] == "with-info":
        return True
    inner = schema.get("schema") if schema["type"].startswith("function") or schema["type"] == "nullable" else None
    return bool(inner) and _reads_other_fields(inner)


def _is_exact(schema: Any, config: Any) -> bool:
    """Whether the JSON Schema says all that Pydantic demands of this part, leaving aside the parts inside it."""
    if schema["type"] == "str":
        return not (schema.get("pattern") or schema.get("strip_whitespace") or config.get("str_strip_whitespace"))
    if schema["type"] == "tagged-union":
        return not callable(schema["discriminator"])
    return schema["type"] in _EXACT and not schema.get("post_init") and not schema.get("custom_init")
