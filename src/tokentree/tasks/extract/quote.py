"""The types of fields that are copied from a source."""

from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias


@dataclass(frozen=True)
class _Verbatim:
    format: str

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        return handler(schema) | {"format": self.format}


Quote: TypeAlias = Annotated[str, _Verbatim("quote")]
"""A string that is an exact span of a source. In a JSON Schema it is {"type": "string", "format": "quote"}."""
Entity: TypeAlias = Annotated[str, _Verbatim("entity")]
"""A quote that overlaps no other entity of the output. Its format is "entity"."""
