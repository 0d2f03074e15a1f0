"""What the outer folds' models lean on, and how they were tuned."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ogfcloud.analyses.base import Analysis
from ogfcloud.core.labels import Validation
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.report.blocks import Block, Table
from ogfcloud.report.numbers import count, difference, plain, share_bar
from ogfcloud.report.tables import csv_path, names
from ogfcloud.result import Result
from ogfcloud.stages.parcels import ParcelLabels
from ogfcloud.validation.sensitivity import place_in_space

_CANDIDATE = ["feature_set", "model"]
_LEADING_BANDS = 8


class Gain(Analysis):
    """Importance by band and by layer."""

    title = "Gain"

    def run(self, run: Run, labels: ParcelLabels, validation: Validation) -> Outputs:
        """Average the importance of each band over the unbuffered models, and sum it by layer."""
        tables = []
        for candidate in validation.folds:
            table = labels.training.tables[candidate.feature_set]
            folds = run.load(validation.fold_scores(candidate, 0), "importance")
            columns = {
                "layer": [layer.name for layer in table.layers for _ in layer.bands],
                "band": table.bands,
                "gain": np.mean([fold.importance for fold in folds], axis=0),
            }
            tables.append(pd.DataFrame(candidate._asdict() | columns))
        bands = pd.concat(tables)
        layers = bands.groupby([*_CANDIDATE, "layer"], sort=False, as_index=False)
        by_layer = layers.agg(bands=("band", "size"), gain=("gain", "sum"))
        return Outputs(tables={"gain_by_band": bands, "gain_by_layer": by_layer})

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """Importance by layer and by band, for every feature set."""
        if "gain_by_layer" not in result.tables:
            return
        layers = result.table("gain_by_layer")
        cells = {
            "Layer": layers["layer"],
            "Bands": layers["bands"].map(count),
            "Gain": layers["gain"].map(share_bar),
        }
        caption = (
            "Each band's share of the gain, averaged over the folds' unbuffered models and summed "
            "by layer. Gain is the mean per split, so a layer of many bands collects more for that "
            "alone."
        )
        files = [csv_path("gain_by_layer")]
        yield Table("Gain by layer", pd.DataFrame(names(layers) | cells), files, caption)
        candidates = result.table("gain_by_band").groupby(["feature_set", "model"], sort=False)
        bands = pd.concat(rows.nlargest(_LEADING_BANDS, "gain") for _, rows in candidates)
        cells = names(bands) | {"Band": bands["band"], "Gain": bands["gain"].map(share_bar)}
        title = f"The {_LEADING_BANDS} leading bands of each feature set"
        yield Table(title, pd.DataFrame(cells), [csv_path("gain_by_band")], folded=True)


class TuningGain(Analysis):
    """What tuning gained, and the hyper-parameters that ended on a bound."""

    title = "Tuning"

    def run(self, run: Run, labels: ParcelLabels, validation: Validation) -> Outputs:
        """Compare each search's winner with the other trials, and with the search's bounds."""
        settings, gains, places = run.config.validation, [], []
        for candidate, folds in validation.folds.items():
            n_bands = len(folds[0].tuning.table.features)
            kind = run.config.kind_of(candidate.model)
            space = kind.space(settings.search, n_bands, settings.max_trees)
            for outer in folds:
                gains.append(outer.split.key | _spread(outer.tuning.history))
                place = place_in_space(outer.tuning.parameters, space)
                places.append(place.assign(**outer.split.key))
        return Outputs(
            tables={"tuning": pd.DataFrame(gains), "tuned_parameters": pd.concat(places)}
        )

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """Medians over the outer folds."""
        if "tuning" not in result.tables:
            return
        folds = result.table("tuning").drop(columns="fold")
        rows = folds.groupby(_CANDIDATE, sort=False, as_index=False).median()
        cells = names(rows) | {
            "Inner PR-AUC": rows["inner_pr_auc"].map(plain),
            "Over the median trial": rows["over_median_trial"].map(difference),
            "Over the worst trial": rows["over_worst_trial"].map(difference),
        }
        caption = (
            "Medians over the folds. The chosen trial is compared with the rest in the search's "
            "first round, which they all enter. Inner scores chose it, so they flatter it."
        )
        files = [csv_path("tuning"), csv_path("trials")]
        yield Table("What tuning gained", pd.DataFrame(cells), files, caption)
        if len(places := result.table("tuned_parameters")):
            yield _parameters(places)


def _spread(trials: pd.DataFrame) -> dict[str, float]:
    """Only the first round has every trial, and later rounds fit with more effort."""
    first = trials[trials["round"] == 1].set_index("trial")["pr_auc"].dropna()
    chosen = trials[trials["chosen"]].iloc[0]
    own = first.get(chosen["trial"], np.nan)
    return {
        "inner_pr_auc": chosen["pr_auc"],
        "over_median_trial": own - first.median(),
        "over_worst_trial": own - first.min(),
    }


def _parameters(places: pd.DataFrame) -> Table:
    groups = places.groupby([*_CANDIDATE, "parameter", "low", "high"], sort=False, as_index=False)
    rows = groups.agg(
        value=("value", "median"), bound=("bound", _on_bounds), stuck=("bound", _mostly_on_one)
    )
    cells = names(rows) | {
        "Parameter": rows["parameter"],
        "Searched": rows["low"].map("{:.4g} to ".format) + rows["high"].map("{:.4g}".format),
        "Median choice": rows["value"].map("{:.4g}".format),
        "On a bound": rows["bound"],
    }
    caption = (
        "A real number within 5% of the range from its end counts as on that bound. A parameter "
        "that ends on the same bound in most folds might do better beyond it."
    )
    title = f"Hyper-parameters: {rows['stuck'].sum()} of {len(rows)} are on one bound in most folds"
    files = [csv_path("tuned_parameters")]
    return Table(title, pd.DataFrame(cells), files, caption, folded=True)


def _mostly_on_one(bounds: pd.Series) -> bool:
    return any((bounds == end).mean() > 0.5 for end in ("lower", "upper"))


def _on_bounds(bounds: pd.Series) -> str:
    counts = bounds[bounds != ""].value_counts()
    return ", ".join(f"{bound} in {n} of {len(bounds)} folds" for bound, n in counts.items())
