"""The type of a field that is copied from a source."""

from typing import Annotated, Any, TypeAlias


class _Verbatim:
    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        return handler(schema) | {"format": "quote"}

    def __repr__(self) -> str:
        return "verbatim"


Quote: TypeAlias = Annotated[str, _Verbatim()]
"""A string that is an exact span of a source. In a JSON Schema it is {"type": "string", "format": "quote"}."""
