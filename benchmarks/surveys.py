"""On the simulated landscape: do a survey's intervals cover the truth, and does the ranking help?

Run with ``python -m benchmarks.surveys [DEMO]``, where DEMO is a folder from ``ogfcloud demo``.
"""

import sys
import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import xgboost
from scipy.stats import sem
from sklearn.metrics import average_precision_score

import ogfcloud
from ogfcloud.demo import write_demo
from ogfcloud.parcels.pixels import centre_pixels
from ogfcloud.survey.estimate import OLD, estimate_sites
from ogfcloud.survey.ranking import rank_parcels
from ogfcloud.survey.sampling import allocate, draw, stratify

SURVEYS = 1000
SEEDS, NEW_LABELS = 20, 100


def coverage(title: str, parcels: pd.DataFrame, cell_ha: float, *, margin: float) -> None:
    """Print how often each interval holds the truth, and how the papers' interval does."""
    parcels = stratify(parcels, cell_ha=cell_ha)
    strata = allocate(parcels, margin=margin)
    area, old, mapped = parcels["mapped_ha"], parcels["truth"], parcels["old_growth"].astype(bool)
    truths = {
        "area": area[old].sum(),
        "users_accuracy": area[old & mapped].sum() / area[mapped].sum(),
        "producers_accuracy": area[old & mapped].sum() / area[old].sum(),
        "overall_accuracy": area[old == mapped].sum() / area.sum(),
    }
    sites = pd.DataFrame({"stratum": parcels["stratum"], "mapped": 1 * mapped, "found": 1 * old})
    samples = (draw(parcels, strata, np.random.default_rng(seed)) for seed in range(SURVEYS))
    found = pd.DataFrame(
        estimate_sites(sites.loc[sample["parcel"]], strata["area_ha"]).loc[OLD]
        for sample in samples
    )
    print(
        f"{title}, {strata['sites'].sum()} sites: true {truths['area']:,.0f} ha, mapped "
        f"{area[mapped].sum():,.0f}, mean estimate {found['area'].mean():,.0f} (standard error "
        f"{sem(found['area']):.0f}), mean half-width {(found.high - found.low).mean() / 2:,.0f}"
    )
    for name, truth in truths.items():
        prefix = "" if name == "area" else f"{name}_"
        ours = (found[f"{prefix}low"] <= truth) & (truth <= found[f"{prefix}high"])
        normal = (found[name] - truth).abs() <= 1.96 * found[f"{prefix}standard_error"]
        print(f"  {name:<20} covered {ours.mean():.1%}; normal interval {normal.mean():.1%}")


def parcel_means(study: ogfcloud.Study, parcels: gpd.GeoDataFrame) -> np.ndarray:
    """Each parcel's mean of the mapped feature set's bands."""
    cube = study.cube(progress=False)
    layers = study.config.sets[study.latest().summary["feature_set"]]
    bands = np.concatenate([cube[name].to_numpy() for name in layers])
    owners = centre_pixels(parcels.geometry.to_numpy(), cube.odc.geobox)
    means = pd.DataFrame(bands.reshape(len(bands), -1).T).groupby(owners.ravel()).mean()
    return means.reindex(range(len(parcels))).to_numpy()


def labelling(parcels: gpd.GeoDataFrame, features: np.ndarray, *, start: int) -> None:
    """Print the skill after adding labels, on unlabelled parcels that neither way may choose."""
    truth, rows = parcels["truth"].to_numpy(), []
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        known = rng.permutation(np.flatnonzero(parcels["label"].notna()))[:start]
        pool, test = np.array_split(rng.permutation(np.flatnonzero(parcels["label"].isna())), 2)

        def fit(train: np.ndarray, seed: int = seed) -> xgboost.XGBClassifier:
            model = xgboost.XGBClassifier(
                n_estimators=60, max_depth=4, learning_rate=0.15, subsample=0.8, max_bin=64
            )
            return model.set_params(n_jobs=1, random_state=seed).fit(features[train], truth[train])

        first = fit(known)
        aoa = ogfcloud.Applicability(first.feature_importances_).fit(features[known])
        candidates = parcels.iloc[pool].assign(
            probability=first.predict_proba(features[pool])[:, 1],
            dissimilarity=aoa.dissimilarity(features[pool]),
        )
        models = {
            "before": first,
            "random": fit(np.r_[known, pool[:NEW_LABELS]]),
            "ranked": fit(np.r_[known, rank_parcels(candidates, count=NEW_LABELS).index]),
        }
        scores = {name: model.predict_proba(features[test])[:, 1] for name, model in models.items()}
        rows.append({name: average_precision_score(truth[test], s) for name, s in scores.items()})
    skill = pd.DataFrame(rows)
    gain = skill["ranked"] - skill["random"]
    print(
        f"{NEW_LABELS} labels added to {len(known)}: PR-AUC {skill.mean().round(3).to_dict()}; "
        f"ranked less random {gain.mean():+.3f} (standard error {sem(gain):.3f}), ahead in "
        f"{(gain > 0).sum()} of {SEEDS} seeds"
    )


def main(folder: Path) -> None:
    study = ogfcloud.Study.from_file(write_demo(folder))
    if not study.results():
        study.run(progress=False)
    truth = pd.read_csv(folder / "simulated" / "truth.csv", index_col="parcel_id")["old_growth"]
    parcels = study.latest().parcels
    parcels["truth"] = parcels["parcel_id"].map(truth) == 1
    cell_ha = study.config.grid.resolution_m**2 / 10_000
    coverage("The demo's map", parcels, cell_ha, margin=0.15)
    coverage("A small survey", parcels, cell_ha, margin=0.3)
    # The hard case: a confident map that is right but for one parcel in a hundred.
    wrong = np.random.default_rng(0).random(len(parcels)) < 0.01
    sure = parcels["truth"] ^ wrong
    confident = parcels.assign(old_growth=sure, probability=1.0 * sure)
    coverage("Rare errors", confident, cell_ha, margin=0.15)
    features = parcel_means(study, parcels)
    complete = ~np.isnan(features).any(axis=1)
    for start in (200, len(parcels)):
        labelling(parcels[complete].reset_index(drop=True), features[complete], start=start)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
