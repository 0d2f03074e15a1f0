"""The YAML of a study file, read so that every value stays as it was typed."""

import re
from pathlib import Path
from typing import Any

import yaml

from ogfcloud.errors import InputError

_WHOLE = r"-?(0|[1-9][0-9]*)"
_NOT_TEXT = {
    "null": r"|~|null|Null|NULL",
    "merge": r"<<",
    "int": _WHOLE,
    "float": rf"{_WHOLE}\.(0|[0-9]*[1-9])|\.(nan|NaN|NAN)|[-+]?\.(inf|Inf|INF)",
}
"""The values that lose nothing when they are converted, by their YAML types."""


class _Loader(yaml.SafeLoader):
    """Leaves other values as text, for each setting to convert to the type that it needs.

    YAML's own guesses would turn `no` into false, `010` into 8, `1:30` into 90 and `1.10` into 1.1.
    """

    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(f"({p})$")) for tag, p in _NOT_TEXT.items()]
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuse a repeated key, which YAML would let replace the first in silence."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"{key.value!r} is given twice", key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_study_file(path: Path) -> dict[str, Any]:
    """The settings in a study file, not yet checked."""
    try:
        values = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(
            f"Cannot read the study file {path}: {error.strerror}. `ogfcloud init DIR` writes one."
        ) from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}. {_remedy(error)}.") from None
    except yaml.YAMLError:
        raise InputError(
            f"{path} is not YAML text in UTF-8. Name the study file, or if this is the study file, "
            "save it as UTF-8."
        ) from None
    if not isinstance(values, dict):
        raise InputError(f"{path} holds no settings. `ogfcloud init DIR` writes an example.")
    return values


def _remedy(error: yaml.MarkedYAMLError) -> str:
    """The causes of these errors cannot be seen in an editor, or in the parser's message."""
    if r"'\t'" in str(error.problem):
        return "Indent with spaces, not tabs"
    if "escape" in str(error.problem):
        return "Between double quotation marks, write each backslash of a path as /"
    if error.problem_mark and "\N{NO-BREAK SPACE}" in str(error.problem_mark.buffer):
        return "The file holds no-break spaces, as from a web page. Replace them with plain ones"
    return "Check its YAML"
