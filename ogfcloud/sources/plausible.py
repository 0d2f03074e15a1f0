"""What the quantities that layers usually hold can be on Earth, known by their bands' names."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class _Quantity:
    name: str
    bands: str
    """A pattern for the whole of a band's name, in lower case."""
    low: float
    high: float
    """Limits for the median of a sample."""
    offset: float = 0
    """The largest offset that providers use. Any greater error must be one of scale."""


# Planetary Computer and ESA's own files know Sentinel-2's bands only by their codes.
_RED, _NIR = r"(s2_)?red|b04", r"(s2_)?nir(08)?|b08|b8a"
_LIGHT = rf"{_RED}|{_NIR}|(s2_)?(coastal|blue|green|rededge\d|nir\d*|swir\w*)"
_QUANTITIES = (
    _Quantity("reflectance", _LIGHT, -0.01, 1.2, 0.3),
    _Quantity("NDVI", r"ndvi(_p\d\d)?", -1, 1, 1.1),
    _Quantity("backscatter in dB", r"(s1_)?(vv|vh)", -40, 10, 50),
    _Quantity("elevation in metres", "elevation_m", -450, 8850),
    _Quantity("slope in degrees", "slope_deg", 0, 60),
)
_DARKEST_NIR = 0.001  # even of deep water
_TREE_LINE_M = 5200  # the highest on Earth
_BRIGHTEST_SHADE = 0.1  # the darkest red among green plants is far below this


def impossible(sample: Mapping[str, np.ndarray]) -> Iterator[str]:
    """A sentence with the likely cause for each band whose values cannot be what it is named."""
    for band, values in sample.items():
        middle, name = float(np.median(values)), band.lower()
        for one in (one for one in _QUANTITIES if re.fullmatch(one.bands, name)):
            excess = max(one.low - middle, middle - one.high)
            if excess > 0:
                yield (
                    f"{band} is about {middle:.3g}, and {one.name} lies between {one.low:g} and "
                    f"{one.high:g}. The {'offset' if excess < one.offset else 'scale'} is wrong."
                )
            elif re.fullmatch(_NIR, name) and 0 < values.max() < _DARKEST_NIR:
                yield f"{band} stays under {_DARKEST_NIR}, as no ground does. The scale is wrong."


def doubtful(sample: Mapping[str, np.ndarray]) -> Iterator[str]:
    """The same for values that are possible, but not where there is forest."""
    red, nir = (
        next((sample[band] for band in sample if re.fullmatch(pattern, band.lower())), None)
        for pattern in (_RED, _NIR)
    )
    if red is not None and nir is not None:
        darkest = red[nir > red + 0.1].min(initial=np.inf)
        if _BRIGHTEST_SHADE < darkest < 1:
            yield (
                f"The darkest plants reflect {darkest:.2f} of red light, and forest about 0.03. "
                "The offset is probably wrong: the files may hold one that is not declared."
            )
    if "elevation_m" in sample and (height := np.median(sample["elevation_m"])) > _TREE_LINE_M:
        yield f"elevation_m is about {height:,.0f}, where no forest grows. Check `scale`."
    if not any(values.any() for values in sample.values()):
        yield "Every value that was sampled is 0. If that stands for missing data, set `nodata`."
