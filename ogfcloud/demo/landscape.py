"""A simulated mountain range: its ground, its forest stands, and which of them are labelled."""

import zlib
from dataclasses import dataclass
from functools import cached_property

import geopandas as gpd
import numpy as np
import shapely
from scipy.stats import qmc

from ogfcloud.errors import InputError
from ogfcloud.grid import Grid

CRS = "EPSG:32636"
YEAR = 2020
NOTICE = "Simulated by ogfcloud. It describes no real place."
PREVALENCE = 0.2
YOUNG_MAX_AGE = 80

# In the Black Sea, so that nobody can take these maps for those of a real forest.
_WEST, _SOUTH = 470_000, 4_780_000
_PASTURE_PER_PARCEL = 0.12
_DRY_SHARE = 0.08
_MATURE_SHARE = 0.12
_MAX_LABELLED_SHARE = 0.5
_WAVES = 24


@dataclass(frozen=True, kw_only=True)
class Landscape:
    """A simulated mountain range, which follows wholly from these settings.

    Old-growth survives in remote belts that cross the range. They are a few kilometres wide, so
    a parcel's place tells much about its neighbours and nothing about parcels 10 km along the
    range. Its eastern end has dry woodland that was never labelled, and its summits are pasture.

    Examples
    --------
    >>> parcels = Landscape(n_parcels=100, n_labelled=30, extent_km=(5, 4)).parcels
    >>> len(parcels), int(parcels.labelled.sum()), int(parcels.old[parcels.labelled].sum())
    (100, 30, 6)
    """

    n_parcels: int = 4000
    n_labelled: int = 1200
    """At most half of the parcels. A fifth of them are old-growth."""
    n_bands: int = 32
    """The bands of the embedding."""
    resolution_m: float = 100
    extent_km: tuple[float, float] = (60, 18)
    """From west to east, and from south to north."""
    seed: int = 42

    def __post_init__(self) -> None:
        if not 10 <= self.n_labelled <= _MAX_LABELLED_SHARE * self.n_parcels:
            raise InputError(
                f"n_labelled is {self.n_labelled}. Give from 10 to half of n_parcels "
                f"({self.n_parcels})."
            )
        if self.n_bands < 4 or not min(self.resolution_m, *self.extent_km) > 0:
            raise InputError("Give 4 or more n_bands, and a resolution_m and extent_km above 0.")

    @cached_property
    def outline(self) -> shapely.Polygon:
        """The rectangle that the stands fill."""
        width_km, height_km = self.extent_km
        return shapely.box(_WEST, _SOUTH, _WEST + 1000 * width_km, _SOUTH + 1000 * height_km)

    @cached_property
    def grid(self) -> Grid:
        """The pixels of the rasters, with a margin from which to derive slopes at the edge."""
        return Grid(CRS, self.resolution_m, self.outline.buffer(3 * self.resolution_m), 256)

    @cached_property
    def stands(self) -> gpd.GeoDataFrame:
        """Polygons that fill the outline, and all that is true of each.

        `x` and `y` are its centre. `forest` is false for pasture, `dry` marks the unfamiliar
        woodland, and `conifer` is a share. `remoteness` is a standard score, and `structure` is
        what a sensor can see of a stand's development, from 0 (bare) to about 1 (old-growth).
        `roughness` is how much that varies within it: gaps and emergent crowns come with age.
        """
        shapes = self._shapes()
        x, y = shapely.get_coordinates(shapely.centroid(shapes)).T
        height = standardise(self.elevation_m(x, y))
        forest = highest(-height, self.n_parcels)
        rng = self.stream("stands")
        dry = highest(x + 1000 * self.surface("dry", x, y, 8000), self._count(_DRY_SHARE), forest)
        # Squeezing y stretches the pattern into belts that run from north to south.
        remoteness = standardise(self.surface("remoteness", x, y / 8, 5000))
        shelter = remoteness + 0.35 * height + 0.3 * standardise(self._slope(x, y))
        shelter += rng.normal(0, 0.3, len(x))
        old = highest(shelter, self._count(PREVALENCE), forest)
        mature = highest(rng.random(len(x)), self._count(_MATURE_SHARE), forest & ~old)
        ages = [rng.integers(*span, len(x)) for span in [(150, 300), (YOUNG_MAX_AGE + 1, 130)]]
        age = np.select([old, mature, forest], [*ages, rng.integers(5, YOUNG_MAX_AGE + 1, len(x))])
        surveyed = self.surface("surveys", x, y, 3000) + rng.normal(0, 2, len(x))
        positives = round(PREVALENCE * self.n_labelled)
        labelled = highest(surveyed, positives, old & ~dry)
        labelled |= highest(surveyed, self.n_labelled - positives, forest & ~(old | mature | dry))
        if labelled.sum() < self.n_labelled:
            raise InputError(
                f"Seed {self.seed} leaves only {labelled.sum()} parcels that can be labelled. "
                "Lower n_labelled, or change the seed."
            )
        unevenness = self.stream("roughness").lognormal(0, 0.4, len(x))
        columns = {
            "x": x,
            "y": y,
            "forest": forest,
            "dry": dry,
            "old": old,
            "labelled": labelled,
            "age": age,
            "remoteness": remoteness,
            "structure": 1 - np.exp(-age / 100),
            "roughness": np.interp(age, [60, 200], [0, 0.3]) * unevenness,
            "conifer": 1 / (1 + np.exp(-1.5 * height - rng.normal(0, 1, len(x)))),
        }
        return gpd.GeoDataFrame(columns, geometry=shapes, crs=CRS)

    @cached_property
    def parcels(self) -> gpd.GeoDataFrame:
        """The stands that are forest, indexed by `parcel_id`."""
        parcels = self.stands[self.stands.forest]
        return parcels.set_axis(np.arange(1, len(parcels) + 1)).rename_axis("parcel_id")

    def stream(self, name: str, *numbers: int) -> np.random.Generator:
        """This landscape's random numbers for one purpose."""
        return stream(self.seed, name, *numbers)

    def surface(self, name: str, x: np.ndarray, y: np.ndarray, wavelength_m: float) -> np.ndarray:
        """One of this landscape's smooth surfaces, at some points."""
        return surface(self.stream(name), x - _WEST, y - _SOUTH, wavelength_m)

    def elevation_m(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Rounded massifs, cut by V-shaped valleys and gullies."""
        return (
            900
            + 150 * self.surface("massifs", x, y, 9000)
            + 260 * np.abs(self.surface("valleys", x, y, 6000))
            + 70 * np.abs(self.surface("gullies", x, y, 1800))
        )

    def _slope(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        here = self.elevation_m(x, y)
        return np.hypot(self.elevation_m(x + 100, y) - here, self.elevation_m(x, y + 100) - here)

    def _count(self, share: float) -> int:
        return round(share * self.n_parcels)

    def _shapes(self) -> np.ndarray:
        """Voronoi cells of evenly scattered points, with their borders bent."""
        count = self.n_parcels + self._count(_PASTURE_PER_PARCEL)
        side_m = np.sqrt(self.outline.area / count)
        corners = np.reshape(self.outline.bounds, (2, 2))
        points = qmc.scale(qmc.Halton(2, rng=self.stream("centres")).random(count), *corners)
        cells = shapely.get_parts(
            shapely.voronoi_polygons(shapely.multipoints(points), extend_to=self.outline)
        )
        cells = shapely.segmentize(shapely.clip_by_rect(cells, *corners.flat), side_m / 4)

        def bend(xy: np.ndarray) -> np.ndarray:
            x, y = xy.T
            shift = np.column_stack([self.surface(f"bend {k}", x, y, 1.5 * side_m) for k in "xy"])
            room_m = np.minimum(xy - corners[0], corners[1] - xy)
            return xy + 0.04 * shift * np.minimum(room_m, side_m)

        # Rounding first gives two neighbours exactly the same points along their border.
        bent = shapely.transform(cells, lambda xy: bend(xy.round(3)))
        return shapely.make_valid(bent, method="structure", keep_collapsed=False)


def stream(seed: int, name: str, *numbers: int) -> np.random.Generator:
    """Random numbers that depend on what they are for, not on what was drawn before."""
    return np.random.default_rng([seed, zlib.crc32(name.encode()), *numbers])


def surface(
    rng: np.random.Generator, x: np.ndarray, y: np.ndarray, wavelength_m: float
) -> np.ndarray:
    """A sum of random plane waves, with mean 0 and variance 1.

    Wavelengths lie within a factor of two of `wavelength_m`, so the surface has no long trend.
    Equal streams give the same surface, wherever it is sampled.

    >>> x = np.array([0.0, 700.0])
    >>> both = surface(stream(1, "hills"), x, x, 500)
    >>> bool(np.isclose(both[1], surface(stream(1, "hills"), x[1:], x[1:], 500)[0]))
    True
    """
    numbers = 2 * np.pi / wavelength_m * 2 ** rng.uniform(-1, 1, _WAVES)
    bearings = np.pi * (np.arange(_WAVES) + rng.random(_WAVES)) / _WAVES
    phases = rng.uniform(0, 2 * np.pi, _WAVES)
    total = np.zeros(np.broadcast(x, y).shape)
    for number, bearing, phase in zip(numbers, bearings, phases, strict=True):
        angle = x * (number * np.sin(bearing)) + (y * (number * np.cos(bearing)) + phase)
        total += np.cos(angle, dtype=np.float32)
    return total * np.sqrt(2 / _WAVES)


def highest(scores: np.ndarray, count: int, among: np.ndarray | bool = True) -> np.ndarray:
    """Mark the `count` highest scores among some candidates.

    >>> highest(np.array([5, 1, 9, 3]), 2, among=np.array([True, True, False, True]))
    array([ True, False, False,  True])
    """
    marked = np.zeros(len(scores), bool)
    marked[np.argsort(np.where(among, -scores, np.inf), kind="stable")[:count]] = True
    return marked & among


def standardise(values: np.ndarray) -> np.ndarray:
    """Shift and scale to mean 0 and variance 1."""
    return (values - values.mean(axis=0)) / values.std(axis=0)
