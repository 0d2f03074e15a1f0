"""How a study looks in a notebook."""

import pandas as pd

from ogfcloud.config.study import Config
from ogfcloud.report.notebook import facts_html


def study_html(config: Config) -> str:
    """A study's main settings. Reads no file."""
    shown, validation = config.model_dump(mode="json"), config.validation
    buffers = ", ".join(f"{km:g}" for km in sorted({0, *validation.buffers_km}))
    search = (
        "" if config.presences else f"{validation.trials} trials of {validation.search} search, "
    )
    facts = {
        "Output": config.output,
        "Year": config.year,
        "Grid": f"{config.grid.resolution_m:g} m in {config.grid.crs}",
        "Area": shown["area"],
        "Parcels": shown["parcels"] and shown["parcels"]["path"],
        "Known sites": shown["presences"] and shown["presences"]["path"],
        "Models": ", ".join(config.models),
        "Validation": f"{search}buffers of {buffers} km",
    }
    layers = pd.DataFrame(
        {
            "layer": name,
            "source": source.source,
            "feature sets": ", ".join(one for one, used in config.sets.items() if name in used),
        }
        for name, source in config.layers.items()
    )
    title = f"Study: {config.name}" + (" (simulated data)" if config.simulated else "")
    return facts_html(title, {name: value for name, value in facts.items() if value}, table=layers)
