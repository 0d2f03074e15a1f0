"""Commented study files to start from."""

from importlib.resources import files
from pathlib import Path

from ogfcloud.errors import InputError, suggest


def write_preset(folder: Path, name: str | None = None) -> Path:
    """Write `folder`/study.yaml from a preset, or from the plain template, and return its path."""
    presets = {
        file.name.removesuffix(".yaml"): file
        for file in files(__name__).iterdir()
        if file.name.endswith(".yaml")
    }
    name = name or "template"
    if name not in presets:
        raise InputError(f"There is no preset {name!r}. {suggest(name, sorted(presets))}")
    path = folder / "study.yaml"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(presets[name].read_bytes())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another folder.") from None
    return path
