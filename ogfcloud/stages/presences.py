"""Stage `table` for known sites: draw presences and pseudo-absences, of one cell each."""

from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ogfcloud.core.fitting import Candidate, Scope, Training
from ogfcloud.core.ground import Ground
from ogfcloud.core.labels import Labels, OuterFold, Validation, extract
from ogfcloud.core.presence_inputs import ALL, PresenceInputs
from ogfcloud.core.rasters import Mosaic
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.core.tuning import Split, Tuning
from ogfcloud.cube.table import PixelTable
from ogfcloud.cube.tiles import Cube
from ogfcloud.engine.records import Ref, put
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.errors import InputError
from ogfcloud.presence.predictors import decorrelate
from ogfcloud.presence.sampling import draw_samples, square_folds, squares
from ogfcloud.result import PRESENCE_ONLY
from ogfcloud.validation.bootstrap import bootstrap_intervals, draw_blocks
from ogfcloud.validation.buffers import fold_distances
from ogfcloud.validation.metrics import PRESENCE_METRICS

MAX_SAMPLES = 200_000
REPLICATES = 1000


@dataclass(frozen=True)
class PresenceLabels(Labels):
    """The drawn cells. Their bands are pruned, and nothing else is tuned."""

    calibrated = False
    headline_metric = "roc_auc"

    inputs: PresenceInputs
    cells: np.ndarray
    """Their outlines."""
    squares: np.ndarray
    """What the folds are made of, and what intervals redraw."""
    by_set: dict[str, list[Training]]

    def trainings(self, feature_set: str) -> list[Training]:
        return self.by_set[feature_set]

    def tune(self, run: Run, split: Split) -> Tuning:
        (name, model), training, fold = split
        columns, pruning = self.inputs.columns(name), pd.DataFrame()
        table = replace(training.tables[name], columns=columns)
        if self.inputs.settings.options(name).prune:
            rows, limit = (
                np.flatnonzero(training.folds != fold),
                self.inputs.settings.max_correlation,
            )
            seen = rows, training.labels[rows], training.folds[rows]
            (pruning,) = run.gather([prune_bands(table, *seen, limit, training.scope.name)])
            table = replace(table, columns=tuple(np.compress(pruning["kept"], columns).tolist()))
        kind, n_bands = run.config.kind_of(model), len(table.bands)
        space = kind.space("fast", n_bands, run.config.validation.max_trees)
        fixed = {key: vars(values)["low"] for key, values in space.items() if values.single()}
        return Tuning(table, fixed | kind.first_guess(n_bands), pruning)

    def choose(
        self,
        run: Run,
        folds: dict[Candidate, list[OuterFold]],
        scores: dict[tuple[Candidate, float], np.ndarray],
    ) -> tuple[Candidate, Outputs]:
        """The one that the study names, else the first: held-out scores have no say."""
        config = run.config
        return Candidate(config.mappable_sets[0], config.map.model or config.models[0]), Outputs()

    def measure(self, run: Run, validation: Validation) -> Outputs:
        regions, notes = self.samples["region"], []
        tables = {"metrics": self._metrics(run, validation, regions.index)}
        if len(self.inputs.regions) > 1:
            tables["metrics_by_region"] = pd.concat(
                self._metrics(run, validation, rows).assign(region=name)
                for name, rows in regions.groupby(regions).groups.items()
            )
        for km in validation.buffers_km:
            own = (regions[np.isnan(validation.scores[one, km])] for one in validation.folds)
            if len(gaps := pd.concat(own).unique()):
                notes.append(
                    f"Some figures are missing for a {km:g} km buffer: with a fold held out, it "
                    f"leaves no training samples of one class or both in region {', '.join(gaps)}."
                )
        whole = tables["metrics"].assign(region="the study area")
        skill = validation.skill(tables.get("metrics_by_region", whole), "roc_auc")
        if weak := skill["region"][(skill["buffer_km"] == 0) & ~(skill["low"] > 0.5)].tolist():
            notes.append(
                f"The mapped model is not shown to beat chance in {', '.join(weak)}, on samples "
                "that it never saw. Do not rely on the map there."
            )
        return Outputs(notes=notes, tables=tables)

    def _metrics(self, run: Run, validation: Validation, rows: pd.Index) -> pd.DataFrame:
        labels = self.samples["label"].to_numpy()[rows]
        found = run.gather(
            measure_samples(labels, scores[rows], self.squares[rows], run.config.seed)
            for scores in validation.scores.values()
        )
        tables = [
            pd.DataFrame({**candidate.key(km), **table})
            for (candidate, km), table in zip(validation.scores, found, strict=True)
        ]
        return pd.concat(tables, ignore_index=True).assign(presence_share=labels.mean())


def label_presences(
    run: Run, inputs: PresenceInputs, cube: Cube, forest: Ground
) -> tuple[PresenceLabels, Outputs]:
    """Draw the samples and their folds once for the whole area, then divide them by region."""
    table, notes = _draw(run, inputs, forest)
    half_m, x, y = inputs.grid.resolution_m / 2, table["x"].to_numpy(), table["y"].to_numpy()
    cells = shapely.box(x - half_m, y - half_m, x + half_m, y + half_m)
    regional = [Scope(name, (number,)) for number, name in enumerate(inputs.regions)]
    whole = [Scope(ALL, tuple(range(len(regional))))] if len(regional) > 1 else regional
    scopes = {
        name: regional if inputs.settings.options(name).by_region else whole
        for name in run.config.sets
    }
    trainings = {
        scope: _training(run, cube, table, cells, scope, [*inputs.regions])
        for scope in dict.fromkeys(scope for own in scopes.values() for scope in own)
    }
    labels = PresenceLabels(
        samples=table[["sample_id", "label", "region", "fold"]],
        shapes=put(run.store, cells),
        inputs=inputs,
        cells=cells,
        squares=table["square"].to_numpy(),
        by_set={name: [trainings[scope] for scope in own] for name, own in scopes.items()},
    )
    summary = {
        "method": PRESENCE_ONLY,
        "presences": (table["label"] == 1).sum(),
        "pseudo_absences": (table["label"] == 0).sum(),
    }
    points = gpd.GeoDataFrame(table, geometry=gpd.points_from_xy(x, y, crs=inputs.grid.crs))
    sites = gpd.GeoDataFrame(geometry=inputs.sites, crs=points.crs)
    vectors = {"samples": points, "sites": sites[sites.intersects(inputs.grid.area)]}
    if inputs.settings.regions:
        names, outlines = [*inputs.regions], [*inputs.regions.values()]
        vectors["regions"] = gpd.GeoDataFrame({"region": names}, geometry=outlines, crs=points.crs)
    return labels, Outputs(summary, notes, {"samples": table}, vectors=vectors)


@task
def draw_cells(
    store: Store, forest: Mosaic, sites: Ref[np.ndarray], rules: dict[str, float], seed: int
) -> pd.DataFrame:
    """Draw from the whole grid, so that patches and distances ignore the tiles."""
    regions = forest.whole(store, np.int8(-1))
    drawn = draw_samples(regions >= 0, sites.load(store), forest.grid.geobox, **rules, seed=seed)
    table = {"label": drawn["label"], "region": regions[drawn["row"], drawn["column"]]}
    return pd.DataFrame(table).join(drawn.get_coordinates())


@task
def measure_distances(store: Store, shapes: Ref[np.ndarray], folds: np.ndarray) -> np.ndarray:
    """From each sample to the nearest of each fold."""
    return fold_distances(shapes.load(store), folds)


@task
def prune_bands(
    store: Store,
    table: PixelTable,
    rows: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    limit: float,
    region: str,
) -> pd.DataFrame:
    """Prune on some rows. It is sent the labels of no others."""
    try:
        found = decorrelate(
            table.take(store, rows), labels, folds, table.bands, max_correlation=limit
        )
    except InputError:
        raise InputError(
            f"The samples of region {region!r} are too few to choose bands by: that takes training "
            "folds with both classes. Lower presences.spacing_km or presences.square_km."
        ) from None
    if not found["kept"].any():
        layers = ", ".join(layer.name for layer in table.layers)
        raise InputError(f"No band of {layers} varies among the samples of region {region!r}.")
    return found


@task
def measure_samples(
    store: Store, labels: np.ndarray, scores: np.ndarray, squares: np.ndarray, seed: int
) -> pd.DataFrame:
    """Each metric, with an interval from draws of whole squares."""
    names, blocks = np.unique(squares, return_inverse=True)
    draws = draw_blocks(len(names), REPLICATES, seed=seed)
    found = bootstrap_intervals(labels, scores, blocks + 1, draws, metrics=PRESENCE_METRICS)
    rows = [(name, *skill) for name, skill in found.items()]
    return pd.DataFrame(rows, columns=["metric", "value", "low", "high"])


def _draw(run: Run, inputs: PresenceInputs, forest: Ground) -> tuple[pd.DataFrame, list[str]]:
    settings, grid, seed = inputs.settings, inputs.grid, run.config.seed
    rules = {
        "min_patch_ha": settings.min_patch_ha,
        "exclusion_m": 1000 * settings.exclusion_km,
        "spacing_m": 1000 * settings.spacing_km,
    }
    # Disks of this spacing cover the forest when drawing ends, so no fewer samples will do.
    disk_ha = max(np.pi * 100 * settings.spacing_km**2, grid.cell_ha)
    if forest.pixels.sum() * grid.cell_ha > MAX_SAMPLES * disk_ha:
        raise InputError(
            f"presences.spacing_km: {settings.spacing_km:g} km would give over {MAX_SAMPLES:,} "
            "samples. Raise it."
        )
    regions, sites = Mosaic(grid, forest.tiles, "owners"), put(run.store, inputs.sites)
    (table,) = run.gather([draw_cells(regions, sites, rules, seed)])
    square = squares(table["x"], table["y"], 1000 * settings.square_km)
    try:
        folds = square_folds(square, table["label"], run.config.validation.folds, seed=seed)
    except InputError as error:
        raise InputError(
            f"{error} The keys are presences.square_km ({settings.square_km:g}), "
            f"presences.spacing_km ({settings.spacing_km:g}) and validation.folds."
        ) from None
    table.insert(0, "sample_id", table.index + 1)
    names = np.array([*inputs.regions], object)
    return table.assign(region=names[table["region"]], square=square, fold=folds.ids), folds.notes


def _training(
    run: Run, cube: Cube, table: pd.DataFrame, cells: np.ndarray, scope: Scope, names: list[str]
) -> Training:
    rows = np.flatnonzero(table["region"].isin([names[number] for number in scope.regions or ()]))
    own = table.iloc[rows]
    for label, kind in [(1, "presences"), (0, "pseudo-absences")]:
        if (of_class := own[own["label"] == label])["fold"].nunique() < 2:
            raise InputError(
                f"presences.regions: the {kind} of {scope.name} ({len(of_class)}) lie in fewer "
                "than 2 folds, so no model of it can be tested. Join it to another region, or "
                "lower presences.spacing_km or presences.square_km."
            )
    fold_names, folds = np.unique(own["fold"], return_inverse=True)
    pixels = extract(run, cube, cells[rows])
    (distances_m,) = run.gather([measure_distances(put(run.store, cells[rows]), folds + 1)])
    return Training(
        rows=rows,
        labels=own["label"].to_numpy(np.int8),
        pixels=pixels.counts,
        folds=folds + 1,
        fold_names=dict(enumerate(fold_names.tolist(), 1)),
        distances_m=distances_m,
        tables=pixels.tables,
        around=pixels.around,
        scope=scope,
    )
