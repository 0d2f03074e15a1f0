"""What remains of the skill on 50,510 Danish forest plots, as the training plots move away.

Run ``python -m benchmarks.denmark [--data FOLDER]``. The plots are those of Assmann et al. (2025).
"""

import argparse
from pathlib import Path

import geopandas as gpd
import pandas as pd

import ogfcloud
from benchmarks import DATA
from benchmarks.timing import clock
from ogfcloud.validation.metrics import compute_metrics

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, default=DATA)
table = pd.read_csv(parser.parse_args().data / "denmark/plots.csv.gz")
plots = gpd.GeoDataFrame(table, geometry=gpd.points_from_xy(table.x, table.y), crs=25832)
plots["high"] = plots["forest_value"] == "high"
features = table.loc[:, "amplitude_mean":].columns

own = ogfcloud.cross_validate(plots, "high", features, folds="split", buffers_km=[0])
tested = own.held_out.query("fold == 'test'")
print(f"Right on the authors' split: {((tested['score'] > 0.5) == tested['label']).mean():.1%}")
print(compute_metrics(tested["label"], tested["score"]), f"prevalence {plots['high'].mean():.3f}")

found, seconds = clock(
    lambda: ogfcloud.cross_validate(plots, "high", features, buffers_km=[0, 1, 10, 20])
)
held_out = found.held_out
right = ((held_out["score"] > 0.5) == held_out["label"]).groupby(held_out["buffer_km"]).mean()
print(found, f"Right, by {right.round(3).to_string()}", f"{seconds:.0f} s", sep="\n")
