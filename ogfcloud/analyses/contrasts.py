"""Paired differences between feature sets, and between models."""

from collections.abc import Iterator
from itertools import combinations

import pandas as pd

from ogfcloud.analyses.base import Analysis
from ogfcloud.config.study import Config
from ogfcloud.core.fitting import (
    Candidate,
)
from ogfcloud.core.labels import Validation
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.report.blocks import Bar, Block, Table, Text
from ogfcloud.report.numbers import MISSING, buffer, difference, p_value
from ogfcloud.report.tables import csv_path
from ogfcloud.result import Result
from ogfcloud.stages.parcels import ParcelLabels
from ogfcloud.validation.contrasts import contrasts

Pair = tuple[Candidate, Candidate]


class Contrasts(Analysis):
    """Paired differences in PR-AUC between feature sets and between models.

    Each has an interval and a t-test from the jackknife, and an interval for how much a buffer
    changes it. The baseline is the first feature set without coordinates, so list it first. Holm's
    correction applies at each buffer within four families: other sets against the baseline, those
    sets among themselves, the baseline against coordinates, and each model against the first.
    """

    title = "Contrasts"
    follows = "Skill"

    def run(self, run: Run, labels: ParcelLabels, validation: Validation) -> Outputs:
        """Compare on the zones that gave the metrics their intervals."""
        training, tables = labels.training, {}
        for family, pairs in families(run.config).items():
            scores = {
                km: {", ".join(one): validation.scores[one, km] for pair in pairs for one in pair}
                for km in validation.buffers_km
            }
            names = [(", ".join(first), ", ".join(second)) for first, second in pairs]
            tables[family] = contrasts(
                training.labels, scores, names, folds=training.folds, zones=labels.zones
            )
        if not tables:
            return Outputs()
        return Outputs(tables={"contrasts": pd.concat(tables, names=["family"]).reset_index(0)})

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """Each contrast at each buffer, then how much the buffers change it."""
        if "contrasts" not in result.tables:
            return
        table, files = result.table("contrasts"), [csv_path("contrasts")]
        yield Text(
            "Each difference in PR-AUC is measured on the same labels. Where its 95% interval "
            "crosses the orange zero, neither side is shown to be better."
        )
        won = [
            f"{row.folds_won} of {row.folds_compared}" if pd.notna(row.difference) else MISSING
            for row in table.itertuples()
        ]
        cells = _pairs(table) | {
            "Difference": _dots(table[["difference", "low", "high"]]),
            "p": table["p_value"].map(p_value),
            "Holm's p": table["p_holm"].map(p_value),
            "Folds won": won,
        }
        caption = (
            "Holm's p corrects for the other comparisons of the same family at that buffer. The "
            "CSV names each row's family."
        )
        yield Table("Differences in PR-AUC", pd.DataFrame(cells), files, caption)
        if len(changed := table[table["change"].notna()]):
            cells = _pairs(changed) | {
                "Change from no buffer": _dots(changed[["change", "change_low", "change_high"]]),
                "p": changed["change_p_value"].map(p_value),
            }
            caption = (
                "A lead that is significant without a buffer, and not with one, has not thereby "
                "been shown to shrink. This table tests that directly. Its p-values are not "
                "corrected."
            )
            title = "How much a buffer changes each difference"
            yield Table(title, pd.DataFrame(cells), files, caption)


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


def _pairs(rows: pd.DataFrame) -> dict[str, object]:
    pairs = zip(rows["first"], rows["second"], strict=True)
    return {"Comparison": [_pair(*pair) for pair in pairs], "Test": rows["buffer_km"].map(buffer)}


def _pair(first: str, second: str) -> str:
    """Name what two candidates share only once.

    >>> _pair("s2, xgboost", "dem, xgboost"), _pair("s2, cnn_3", "s2, xgboost")
    ('s2 minus dem (xgboost)', 'cnn_3 minus xgboost (s2)')
    """
    (features, model), (other_features, other_model) = first.rsplit(", ", 1), second.rsplit(", ", 1)
    if model == other_model:
        return f"{features} minus {other_features} ({model})"
    return f"{model} minus {other_model} ({features})"


def _dots(estimates: pd.DataFrame) -> list[Bar | str]:
    """Rows of a value and its interval, on one scale with zero in the middle."""
    reach = 2.1 * max(estimates.abs().fillna(0).max(axis=None), 0.01)
    return [
        Bar(difference(*row), value, None if pd.isna(low) else (low, high), 0.5, dot=True)
        if pd.notna(value)
        else MISSING
        for row in estimates.to_numpy()
        for value, low, high in [0.5 + row / reach]
    ]
