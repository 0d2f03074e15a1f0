"""What tells a study from others: its name and its output. Reading them loads no heavy library."""

import os
import re
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import ValidationError, field_validator

from ogfcloud.config.base import Location, Settings
from ogfcloud.config.file import read_study_file
from ogfcloud.engine.keys import digest
from ogfcloud.errors import InputError, redact
from ogfcloud.io.files import is_local

S = TypeVar("S", bound="Identity")


class Identity(Settings):
    """The keys by which a study's runs and results are found."""

    name: str = "study"
    """The report's title, and what tells the studies of one `output` apart. Default: the study
    file's name, with its folder's unless `output` lies there."""
    output: Location
    """A folder or s3://bucket/prefix for the results and the cache."""

    @property
    def is_named(self) -> bool:
        """Whether `name` was given, and does not follow from where the study's file lies."""
        return "name" in self.model_fields_set

    @field_validator("output")
    @classmethod
    def _check_output(cls, output: str) -> str:
        if "://" in output and not re.fullmatch(r"s3://[^@?/]+(/[^?]*)?", output):
            raise ValueError("give a folder or s3://bucket/prefix, with keys in AWS_* variables")
        if Path(output).is_file():
            raise ValueError(f"{output} is a file. Name a folder")
        return output


def read_as(kind: type[S], path: str | Path) -> S:
    """Read a study file, or the study.yaml in a folder. `Identity` leaves all other keys unread."""
    path = Path(path).expanduser()
    path = path / "study.yaml" if path.is_dir() else path
    values = read_study_file(path)
    if kind is Identity:
        values = {key: values[key] for key in kind.model_fields if values.get(key) is not None}
    config = parse(kind, values, path.resolve().parent, origin=str(path))
    return named_after(config, str(path.parent.resolve() / path.stem))


def named_after(config: S, file: str) -> S:
    """Give a study without a name one that no other file on its output would get."""
    if config.is_named:
        return config
    path, output = Path(redact(file)), Path(config.output)
    name = f"{path.parent.name}/{path.name}"
    if is_local(file) and is_local(config.output) and path.drive == output.drive:
        # Relative to the output, so that both can move together. Other folders' names stay private.
        *above, last = path.relative_to(os.path.commonpath([path.parent, output])).parts
        name = name if above else last
        name = f"{digest(above)[:6]}/{name}" if len(above) > 1 else name
    values: dict[str, Any] = dict(config) | {"name": name}
    # `name` stays unset.
    return cast(S, type(config).model_construct(config.model_fields_set, **values))


def parse(kind: type[S], values: dict[str, Any], folder: Path, *, origin: str) -> S:
    """Check a study's settings, and name the first mistake."""
    try:
        return kind.model_validate(values, context={"folder": folder})
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(part) for part in first["loc"])
        problem = {
            "missing": "this key is missing. Add it",
            "model_type": "expected `key: value` pairs",
            "date_from_datetime_inexact": "write the day as in 2020-06-30",
            "date_from_datetime_parsing": "write a real day, as in 2020-06-30",
            "bool_parsing": f"give true or false, not {first['input']!r}",
            "int_parsing": f"give a whole number, not {first['input']!r}",
            "float_parsing": f"give a number such as 2.5, not {first['input']!r}",
        }.get(first["type"], first["msg"].removeprefix("Value error, "))
        ending = "" if problem.endswith((".", "?")) else "."
        raise InputError(": ".join(filter(None, [origin, key, problem])) + ending) from None
