"""The base class of every value that is stored or published."""

from functools import cache
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel


class Frozen(BaseModel):
    """An immutable model with camelCase JSON keys. Validators are built on first use, so commands start quickly."""

    model_config = ConfigDict(
        frozen=True,
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,
    )

    if not TYPE_CHECKING:  # so that mypy still reports unknown attributes

        def __getattr__(self, name: str) -> object:
            """A renamed field keeps its old name as its alias, in JSON and for programs that read the attribute."""
            for current, field in type(self).model_fields.items():
                if field.alias == name != current:
                    return getattr(self, current)
            return super().__getattr__(name)


def compact(model: BaseModel) -> dict[str, Any]:
    """Its JSON for the database, without the fields that are empty by default and empty here. Most are."""
    document = model.model_dump(mode="json")
    _drop_empty(model, document)
    return document


def _drop_empty(value: object, document: Any) -> None:
    if isinstance(value, BaseModel):
        for name, key, default in _fields(type(value)):
            if each := vars(value)[name]:
                _drop_empty(each, document.get(key))
            elif each == default:
                document.pop(key, None)
    elif isinstance(value, tuple) and document:
        for pair in zip(value, document, strict=True):
            _drop_empty(*pair)


@cache
def _fields(model: type[BaseModel]) -> list[tuple[str, str, object]]:
    return [(name, field.serialization_alias or name, field.default) for name, field in model.model_fields.items()]
