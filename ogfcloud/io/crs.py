"""The one choice of how coordinates go from one CRS to another, for vectors and rasters alike.

Where PROJ knows no shift between two datums it applies none, and calls that "ballpark". In Romania
that is 125 m. Here the shift is found, or shown to be negligible, or the CRS is refused.
"""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyproj
import shapely
from pyproj.crs import GeographicCRS
from pyproj.crs.coordinate_system import Ellipsoidal2DCS
from pyproj.crs.enums import Ellipsoidal2DCSAxis
from pyproj.exceptions import ProjError
from pyproj.transformer import AreaOfInterest, TransformerGroup

from ogfcloud.errors import InputError, some

Bounds = tuple[float, float, float, float]
"""West, south, east and north."""

DEGREES = "EPSG:4326"
"""Longitude and latitude, as a GPS receiver gives them."""

MAX_ERROR_M = 10
"""A datum shift of worse stated accuracy is refused, where a grid file would give a better one."""

_WGS84 = pyproj.CRS(DEGREES)

# `check_accuracy` says so itself, where it matters.
warnings.filterwarnings("ignore", "Best transformation is not available")


@dataclass(frozen=True)
class Transformation:
    """A way from one CRS to another. It takes and gives x (east) before y (north)."""

    steps: tuple[pyproj.Transformer, ...]

    def transform(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Convert numbers or arrays. A place that a CRS does not reach is infinite."""
        for step in self.steps:
            x, y = step.transform(x, y)
        return x, y

    def transform_bounds(self, west: float, south: float, east: float, north: float) -> Bounds:
        """The box around a converted box. Across the antimeridian, west is more than east."""
        for step in self.steps:
            west, south, east, north = step.transform_bounds(west, south, east, north)
        return west, south, east, north

    def transform_shapes(self, shapes: Any) -> Any:
        """Convert the vertices of one Shapely geometry or an array of them, dropping heights."""
        return shapely.transform(shapes, self.transform, interleaved=False)


@lru_cache(maxsize=256)
def transformer(source: str | pyproj.CRS, target: str | pyproj.CRS) -> Transformation:
    """The shared transformation between two CRSs, with their datum shift.

    Raises
    ------
    InputError
        If the shift is unknown and may be large.

    Examples
    --------
    EPSG:31700 is an outdated code for EPSG:3844, for which PROJ holds no shift.

    >>> [round(metres) for metres in transformer("EPSG:31700", "EPSG:32635").transform(5e5, 5e5)]
    [345015, 5095964]
    """
    start, end = pyproj.CRS(source), pyproj.CRS(target)
    if start.equals(end, ignore_axis_order=True):
        return Transformation((pyproj.Transformer.from_pipeline("+proj=noop"),))
    start, end = _with_known_datum(start), _with_known_datum(end)
    if direct := _with_shift(start, end):
        return Transformation((direct,))
    for system, other in (start, end), (end, start):
        if other.datum == _WGS84.datum:  # no detour is needed
            return Transformation((_step(start, end, system),))
    return Transformation((_step(start, _WGS84, start), _step(_WGS84, end, end)))


def check_accuracy(source: str | pyproj.CRS, target: str | pyproj.CRS, x: float, y: float) -> None:
    """Refuse a shift that is rough at one place, given in `source`, for lack of a grid file."""
    start, end = _with_known_datum(pyproj.CRS(source)), _with_known_datum(pyproj.CRS(target))
    old = [system for system in (start, end) if not is_earth_centred(system)]
    for system in old if start.datum != end.datum else ():
        place = transformer(source, DEGREES).transform(x, y)
        if not np.isfinite(place).all():
            return
        longitude, latitude = (place[0] + 180) % 360 - 180, place[1]
        here = AreaOfInterest(longitude, latitude, longitude, latitude)
        ways = TransformerGroup(system, _WGS84, area_of_interest=here, allow_ballpark=False)
        error_m = min((way.accuracy for way in ways.transformers), default=np.inf)
        better = [way for way in ways.unavailable_operations if 0 <= way.accuracy <= MAX_ERROR_M]
        if error_m > MAX_ERROR_M and better:
            grids = some(grid.short_name for grid in better[0].grids if not grid.available)
            raise InputError(
                f"The datum of {system.name} cannot be shifted to within {MAX_ERROR_M} m without "
                f"the grid file {grids}. Install it with `pyproj sync --file NAME`, or save the "
                "data in WGS 84 with a GIS that has it."
            )


def _with_shift(source: pyproj.CRS, target: pyproj.CRS) -> pyproj.Transformer | None:
    with suppress(ProjError):
        way = pyproj.Transformer.from_crs(source, target, always_xy=True, allow_ballpark=False)
        # PROJ also hands over a lone way whose grid file it lacks.
        if all(grid.available for step in way.operations or () for grid in step.grids):
            return way
    return None


def _step(source: pyproj.CRS, target: pyproj.CRS, system: pyproj.CRS) -> pyproj.Transformer:
    """The way between two CRSs, one of which is `system`, and the other on WGS 84."""
    if way := _with_shift(source, target):
        return way
    if is_earth_centred(system):
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    datum = system.datum.name if system.datum else "none"
    raise InputError(
        f"No datum shift is known for the CRS {system.name!r} (datum: {datum}), so places could "
        "be hundreds of metres off. Assign the CRS by its EPSG code in a GIS, or save the data "
        "in WGS 84."
    )


def is_earth_centred(system: pyproj.CRS) -> bool:
    """Whether a datum with no known shift is within about 2 m of WGS 84.

    Those on its ellipsoid or on GRS 80 are. A sphere, as MODIS has, stands for WGS 84 itself.
    """
    if (ellipsoid := system.ellipsoid) is None:
        return False
    axes_m = ellipsoid.semi_major_metre, ellipsoid.semi_minor_metre
    return axes_m[0] == axes_m[1] or np.allclose(axes_m, (6_378_137, 6_356_752.3), rtol=0, atol=0.5)


@lru_cache(maxsize=256)
def _with_known_datum(system: pyproj.CRS) -> pyproj.CRS:
    """The same CRS in two dimensions, on the datum that an outdated or missing name stands for."""
    system = system.sub_crs_list[0] if system.is_compound else system
    if system.is_bound and not _states_a_shift(system):
        system = system.source_crs or system
    if system.geodetic_crs is None or is_earth_centred(system) or _with_shift(system, _WGS84):
        return system
    datums = _possible_datums(system)
    if len(datums) != 1:
        return system
    if not system.is_projected:
        return datums[0]
    definition = system.to_json_dict() | {"base_crs": datums[0].to_json_dict()}
    definition.pop("id", None)
    return pyproj.CRS(definition)


def _states_a_shift(bound: pyproj.CRS) -> bool:
    """Whether a CRS's own shift is usable. Programs write TOWGS84[0,0,0] when they know none."""
    shift = bound.coordinate_operation
    assert shift is not None
    return all(grid.available for grid in shift.grids) if shift.grids else any(shift.towgs84)


def _possible_datums(system: pyproj.CRS) -> list[pyproj.CRS]:
    """The successors of an outdated datum, or those on which EPSG has this very projection."""
    assert system.datum is not None
    if "id" in system.datum.to_json_dict():
        axes = Ellipsoidal2DCS(axis=Ellipsoidal2DCSAxis.LATITUDE_LONGITUDE)
        code = GeographicCRS(system.datum.name, system.datum, axes).to_epsg()
        found = pyproj.CRS(code).get_non_deprecated() if code else []
        return [one for one in found if one.ellipsoid == system.ellipsoid]
    matches = system.list_authority("EPSG", min_confidence=50) if system.is_projected else []
    bases = [pyproj.CRS(int(match.code)).geodetic_crs for match in matches]
    return list({base.name: base for base in bases if base}.values())
