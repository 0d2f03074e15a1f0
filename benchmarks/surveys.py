"""Do a survey's intervals cover the truth, what do its strata save, and does the ranking help?

``python -m benchmarks.surveys`` uses the demo's simulated landscape. Given a folder with Norway's
stands and rasters, it uses those, and takes stands of 120 years or more for the truth.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import geopandas as gpd
import numpy as np
import pandas as pd
import xgboost
from scipy.stats import sem
from sklearn.metrics import average_precision_score

import ogfcloud
from benchmarks.hectares import USUAL, labelled, read_norway, whole_study
from ogfcloud.demo import write_demo
from ogfcloud.parcels.pixels import centre_pixels
from ogfcloud.survey.design import rank_parcels
from ogfcloud.survey.estimate import OLD, estimate_sites
from ogfcloud.survey.sampling import Design, design_sample

SURVEYS, NORWAY_SITES = 1000, 1113
SEEDS, NEW_LABELS = 20, 100


def simulate(design: Design, *, interval: str = "melded", count: int = SURVEYS) -> pd.DataFrame:
    """The estimates of many crews that make no mistakes, with fewer random draws for each."""
    units = design.units
    sites = units[["stratum", "chance"]].assign(
        mapped=1 * units["old_growth"], found=1 * units["truth"]
    )
    samples = (design.draw(np.random.default_rng(seed))["unit"] for seed in range(count))
    with patch("ogfcloud.survey.estimators._DRAWS", 2000):
        rows = [estimate_sites(sites.loc[one], design.strata, interval=interval) for one in samples]
    found = pd.DataFrame(row.loc[OLD] for row in rows)
    return found.assign(half_width=(found["high"] - found["low"]) / 2)


def coverage(title: str, design: Design) -> None:
    """Print how wide the intervals are, and how often ours and the papers' hold the truth."""
    units, found = design.units, simulate(design)
    area, old, mapped = units["mapped_ha"], units["truth"], units["old_growth"].astype(bool)
    truths = {
        "area": area[old].sum(),
        "users_accuracy": area[old & mapped].sum() / area[mapped].sum(),
        "producers_accuracy": area[old & mapped].sum() / area[old].sum(),
        "overall_accuracy": area[old == mapped].sum() / area.sum(),
    }
    print(
        f"{title}, {design.strata['sites'].sum()} sites: true {truths['area']:,.0f} ha, mean "
        f"estimate {found['area'].mean():,.0f} (standard error {sem(found['area']):.0f}), mean "
        f"half-width {found['half_width'].mean():,.0f}, planned "
        f"{design.margin * design.expected_ha:,.0f}"
    )
    for name, truth in truths.items():
        prefix = "" if name == "area" else f"{name}_"
        low, high, error = (found[prefix + end] for end in ("low", "high", "standard_error"))
        ours = (low <= truth + 1e-9) & (truth - 1e-9 <= high)
        normal = (found[name] - truth).abs() <= 1.96 * error + 1e-9
        print(f"  {name:<20} covered {ours.mean():.1%}; normal interval {normal.mean():.1%}")


def three_strata(design: Design, sites: int) -> Design:
    """The usual design: the mapped class, a doubtful stratum and the rest, by Neyman's rule."""
    units = design.units
    tests = [units["old_growth"].to_numpy(bool), units["probability"] >= 0.1]
    units = units.assign(stratum=np.select(tests, ["mapped", "doubtful"], "rest"), chance=0.5)
    sums = units.assign(expected=units["mapped_ha"] * units["probability"]).groupby("stratum")
    area_ha = sums["mapped_ha"].sum()
    share = (sums["expected"].sum() / area_ha).clip(0.05, 0.95)
    spread = area_ha * np.sqrt(share * (1 - share))
    counts = (sites * spread / spread.sum()).round().clip(30).astype(int)
    strata = pd.DataFrame({"area_ha": area_ha, "chance": 0.5, "sites": counts})
    return replace(design, units=units, strata=strata)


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


def on_the_demo(folder: Path) -> None:
    study = ogfcloud.Study.from_file(write_demo(folder))
    if not study.results():
        study.run(progress=False)
    truth = pd.read_csv(folder / "simulated" / "truth.csv", index_col="parcel_id")["old_growth"]
    parcels = study.latest().parcels
    parcels["truth"] = parcels["parcel_id"].map(truth) == 1
    cell_ha = study.config.grid.resolution_m**2 / 10_000
    coverage("The demo's map", design_sample(parcels, cell_ha=cell_ha))
    coverage("A small survey", design_sample(parcels, cell_ha=cell_ha, sites=60))
    # The hard case: a confident map that is right but for one parcel in a hundred.
    wrong = np.random.default_rng(0).random(len(parcels)) < 0.01
    sure = parcels["truth"] ^ wrong
    confident = parcels.assign(old_growth=sure, probability=1.0 * sure, label=None)
    coverage("Rare errors", design_sample(confident, cell_ha=cell_ha, sites=200))
    features = parcel_means(study, parcels)
    complete = ~np.isnan(features).any(axis=1)
    for start in (200, len(parcels)):
        labelling(parcels[complete].reset_index(drop=True), features[complete], start=start)


def on_norway(data: Path, folder: Path) -> None:
    """Under each labelling, set surveys against the usual design with twice the sites."""
    settings, stands, _ = read_norway(data, folder)
    for title in ("All old and young", "2,000 at random", "150 old, 600 young"):
        _, known, _ = next(labelled(stands, USUAL[title], 1))
        parcels = whole_study(settings, stands, known).run(progress=False).parcels
        design = design_sample(parcels.assign(truth=stands.old), cell_ha=0.0256, sites=NORWAY_SITES)
        coverage(title, design)
        for sites in (NORWAY_SITES, 2 * NORWAY_SITES):
            usual = simulate(three_strata(design, sites), interval="jeffreys", count=100)
            print(f"  three strata, {sites} sites: half-width {usual['half_width'].mean():,.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1:]:
            on_norway(Path(sys.argv[1]).resolve(), Path(scratch))
        else:
            on_the_demo(Path(scratch))
