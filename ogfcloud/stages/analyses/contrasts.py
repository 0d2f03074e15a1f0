"""Stage `contrasts`: paired differences between feature sets, and between models."""

from itertools import combinations

import pandas as pd

from ogfcloud.config.study import Config
from ogfcloud.stages.fitting import Candidate
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import build_table
from ogfcloud.stages.validate import validate
from ogfcloud.validation.contrasts import contrasts

Pair = tuple[Candidate, Candidate]


def compare_candidates(run: Run) -> None:
    """Compare on the zones that gave the metrics their intervals."""
    training, validation = run.get(build_table), run.get(validate)
    tables = {}
    for family, pairs in families(run.config).items():
        scores = {
            km: {", ".join(one): validation.scores[one, km] for pair in pairs for one in pair}
            for km in validation.buffers_km
        }
        names = [(", ".join(first), ", ".join(second)) for first, second in pairs]
        tables[family] = contrasts(
            training.labels, scores, names, folds=training.folds, zones=training.zones
        )
    if tables:
        run.findings.tables["contrasts"] = pd.concat(tables, names=["family"]).reset_index(0)


def families(config: Config) -> dict[str, list[Pair]]:
    """The pairs to compare, in the families within which Holm's correction applies.

    The baseline is the first feature set that holds no coordinates.
    """
    controls = [name for name, layers in config.sets.items() if config.holds_coordinates(layers)]
    baseline, *rest = [name for name in config.sets if name not in controls] or controls
    set_pairs = {
        f"Against {baseline}": [(name, baseline) for name in rest],
        "Among the other feature sets": [(b, a) for a, b in combinations(rest, 2)],
        "Against coordinates": [(baseline, c) for c in controls if c not in (baseline, *rest)],
    }
    first, *others = models = list(dict.fromkeys(config.models))
    found = {
        f"{title} ({model})": [(Candidate(a, model), Candidate(b, model)) for a, b in pairs]
        for model in models
        for title, pairs in set_pairs.items()
    }
    for name in config.sets:
        pairs = [(Candidate(name, model), Candidate(name, first)) for model in others]
        found[f"Models against {first} ({name})"] = pairs
    return {family: pairs for family, pairs in found.items() if pairs}
