"""The base of every block of a study file."""

import os
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializationInfo,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from ogfcloud.errors import redact, suggest
from ogfcloud.io.access import require_readable_scheme
from ogfcloud.io.files import is_local, normalise

POSITIVE_CLASS = "old-growth"
T = TypeVar("T")


def resolve_location(location: str, info: ValidationInfo) -> str:
    """A URL as it is, or a path made absolute from the study file's folder."""
    if not location:
        raise ValueError("give a path or a URL")
    if any(character < " " for character in location):  # as YAML reads "data\trees.tif"
        raise ValueError("between double quotation marks, write each backslash of a path as /")
    require_readable_scheme(location)
    return normalise(
        location.removeprefix("file://"), (info.context or {}).get("folder", Path.cwd())
    )


def _show(location: str, info: SerializationInfo) -> str:
    if isinstance(info.context, list):
        info.context.append(location)
    if not info.mode_is_json():
        return location
    return Path(location).name if is_local(location) else redact(location)


Location = Annotated[
    str,
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, Path) else value),
    AfterValidator(resolve_location),
    PlainSerializer(_show),
]
"""A URL, or a path that is made absolute from the study file's folder.

Dumped in JSON mode, as cache keys and results are, it shows no folder and no credentials.
"""


def as_list(value: Any) -> list[Any]:
    """A setting's values, of which there may be only one."""
    return list(value) if isinstance(value, list | tuple) else [value]


Several = Annotated[tuple[T, ...], BeforeValidator(as_list)]
"""A list, where a lone value stands for a list of one."""

Kilometres = Annotated[float, Field(ge=0, le=1000)]


class Settings(BaseModel):
    """Frozen settings in which an unknown key is an error. A field's docstring documents it."""

    model_config = ConfigDict(
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        str_strip_whitespace=True,
    )

    def __repr__(self) -> str:
        return redact(super().__repr__())  # a notebook keeps what it shows

    __str__ = __repr__

    def locations(self, *but: str) -> list[str]:
        """The path or URL of every file that it names, but under some keys."""
        self.model_dump(exclude=set(but), context=(found := list[str]()))
        return found

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
        return values

    @field_validator("*", mode="wrap")
    @classmethod
    def _refuse_booleans_as_numbers(cls, given: Any, parse: ValidatorFunctionWrapHandler) -> Any:
        value = parse(given)
        for before, after in zip(as_list(given), as_list(value), strict=False):
            if isinstance(before, bool) and not isinstance(after, bool):
                raise ValueError(f"give a number, not {before}")
        return value
