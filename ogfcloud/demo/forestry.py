"""The vector files of a simulated landscape: parcels, the records behind their labels, truth."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

from ogfcloud.demo.landscape import CRS, NOTICE, PREVALENCE, YEAR, YOUNG_MAX_AGE, Landscape, highest

TRUTH = "truth.csv"
STAND_MAP_YEAR = YEAR - 5
PLAN_YEARS = (YEAR - 8, YEAR - 1)

_ROAD_SHARES = {"primary": 0.05, "tertiary": 0.15, "track": 0.4, "track_grade3": 0.15, "path": 0.25}
_ROAD_STEPS, _ROAD_STEP_M = 30, 150
_KM2_PER_ROAD = 8


def write_forestry(landscape: Landscape, folder: Path) -> None:
    """Write the GeoPackages, and `truth.csv`, which no study reads."""
    for name, frame in _layers(landscape).items():
        frame.to_file(
            folder / f"{name}.gpkg",
            layer=f"simulated_{name}",
            index=frame.index.name is not None,
            layer_options={"DESCRIPTION": NOTICE},
        )
    parcels = landscape.parcels
    truth = parcels.assign(old_growth=parcels.old.astype(int), area_ha=parcels.area / 10_000)
    truth[["old_growth", "area_ha"]].round(4).assign(simulated=True).to_csv(folder / TRUTH)


def _layers(landscape: Landscape) -> dict[str, gpd.GeoDataFrame]:
    parcels = landscape.parcels
    shapes = parcels[["geometry"]]
    status = np.where(parcels.old, "old-growth", "managed")
    kinds = np.array(["broadleaf", "mixed", "coniferous"])[np.digitize(parcels.conifer, [0.3, 0.6])]
    guess = 1.6 * parcels.old.to_numpy() + landscape.stream("inventory").normal(size=len(parcels))
    inventory = shapes[highest(guess, round(PREVALENCE * len(parcels)))]
    return {
        "parcels": shapes.assign(status=np.where(parcels.labelled, status, ""), forest_type=kinds),
        **_records(landscape, shapes.assign(forest_type=kinds)),
        "roads": _roads(landscape),
        "existing_inventory": inventory.reset_index(drop=True),
    }


def _records(landscape: Landscape, stand_map: gpd.GeoDataFrame) -> dict[str, gpd.GeoDataFrame]:
    """A stand map, plans and a register of virgin forest, from which the rules give the labels."""
    parcels, rng = landscape.parcels, landscape.stream("records")
    # Stands too old to be negatives have ages too: without virgin forest they get no label.
    recorded = parcels.labelled | (parcels.age > YOUNG_MAX_AGE + YEAR - min(PLAN_YEARS))
    # The register has mistakes, which only the remarks reveal.
    logged = recorded & ~parcels.old & ~parcels.labelled & (rng.random(len(parcels)) < 0.1)
    remarks = np.where(logged, "selective logging", "none")
    planned = (parcels.y > parcels.y.median(), parcels.x < parcels.x.median())
    # Where the newer plan reaches, half of the stand map's ages are left blank.
    on_map = recorded & ~(planned[-1] & (rng.random(len(parcels)) < 0.5))

    def ages(year: int) -> np.ndarray:
        return np.maximum(parcels.age.to_numpy() - (YEAR - year), 1)

    layers = {
        "stands": stand_map.assign(
            age=np.where(on_map, ages(STAND_MAP_YEAR), np.nan), disturbance=remarks
        )
    }
    for year, district in zip(PLAN_YEARS, planned, strict=True):
        plan = parcels[["geometry"]].assign(age=ages(year))
        layers[f"plan_{year}"] = plan[recorded & district].reset_index(drop=True)
    register = layers["stands"].loc[(parcels.old & parcels.labelled) | logged]
    return layers | {"virgin_forest": register[["disturbance", "geometry"]].reset_index(drop=True)}


def _roads(landscape: Landscape) -> gpd.GeoDataFrame:
    """Winding lines with OpenStreetMap's classes, which start in the least remote parcels."""
    parcels, rng = landscape.parcels, landscape.stream("roads")
    count = max(round(landscape.outline.area / 1e6 / _KM2_PER_ROAD), 10)
    access = np.exp(-parcels.remoteness.to_numpy())
    starts = rng.choice(parcels[["x", "y"]].to_numpy(), count, p=access / access.sum())
    turns = rng.normal(0, 0.25, (count, _ROAD_STEPS))
    bearings = np.pi * rng.integers(2, size=(count, 1)) + turns.cumsum(axis=1)
    steps = _ROAD_STEP_M * np.stack([np.sin(bearings), np.cos(bearings)], axis=-1)
    classes = rng.choice(list(_ROAD_SHARES), count, p=list(_ROAD_SHARES.values()))
    lines = shapely.linestrings(starts[:, None] + steps.cumsum(axis=1))
    return gpd.GeoDataFrame({"fclass": classes}, geometry=lines, crs=CRS)
