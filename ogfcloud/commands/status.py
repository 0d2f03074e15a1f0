"""`status`. It is asked again and again while a run goes on, so it loads no heavy library."""

from pathlib import Path
from typing import Any

from ogfcloud.config.identity import Identity, read_as
from ogfcloud.engine.progress import read_status
from ogfcloud.engine.storage_errors import explained
from ogfcloud.engine.store import Store


def status_of(study: Identity | str | Path) -> dict[str, Any]:
    """The state of the current or last run of a study, or of the study in a file."""
    identity = study if isinstance(study, Identity) else read_as(Identity, study)
    with explained(store := Store(identity.output)):
        return read_status(store, identity.name)
