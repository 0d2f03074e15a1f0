"""A pixel's context: columns that sum up a layer in small windows around it.

Each layer is first reduced to a few planes: its bands, its classes or its leading components. What
that takes is learnt from pixels alone, and never from labels.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numba import njit
from pydantic import BaseModel, Field, TypeAdapter

from ogfcloud.features.windows import MovingWindow

Holds = Literal["measures", "classes"]
"""What a layer's values are."""

WIDTHS = (3, 7)
"""Of the windows, in pixels."""
MOST_PLANES = 16

_PIXELS_AT_ONCE = 256
_LEAST_VARIANCE = 1e-6


class LayerContext(BaseModel, ABC, frozen=True):
    """How one layer is summed up around each pixel."""

    statistics: ClassVar[tuple[str, ...]] = ("mean", "sd")

    bands: tuple[str, ...]
    """The layer's own."""
    widths: tuple[int, ...] = WIDTHS

    @property
    def halo(self) -> int:
        """How many pixels it sees on each side."""
        return max(self.widths) // 2

    @property
    def columns(self) -> list[str]:
        """The names of what `around` gives."""
        return [
            f"{plane}:{statistic}{width}x{width}"
            for plane in self.plane_names
            for width in self.widths
            for statistic in self.statistics
        ]

    @property
    def shares(self) -> np.ndarray:
        """(column, band): how far each column speaks of each band. A row sums to 1."""
        return self._plane_shares.repeat(len(self.widths) * len(self.statistics), axis=0)

    @property
    @abstractmethod
    def plane_names(self) -> Sequence[str]:
        """The names of what `planes` gives."""

    @abstractmethod
    def planes(self, values: np.ndarray) -> np.ndarray:
        """Turn (band, pixel) values into (plane, pixel) float32, each pixel from its own alone."""

    def around(self, planes: np.ndarray) -> np.ndarray:
        """The (column, y, x) context of (plane, y, x) planes, in which NaN is left out."""
        shape, count = planes.shape[1:], len(self.statistics)
        columns = np.empty((len(planes), len(self.widths), count, *shape), np.float32)
        for plane, by_width in zip(planes, columns, strict=True):
            for width, moments in zip(self.widths, by_width, strict=True):
                moments[:] = MovingWindow(width).mean_and_deviation(plane)[:count]
        return columns.reshape(-1, *shape)

    @property
    @abstractmethod
    def _plane_shares(self) -> np.ndarray: ...


class BandContext(LayerContext, frozen=True):
    """The mean and the standard deviation of each band.

    Examples
    --------
    >>> context = BandContext(bands=["height"], widths=[3])
    >>> context.columns
    ['height:mean3x3', 'height:sd3x3']
    >>> context.around(np.float32([[[10, 30, np.nan]]]))[:, 0]
    array([[20., 20., 30.],
           [10., 10.,  0.]], dtype=float32)
    """

    of: Literal["bands"] = "bands"

    def planes(self, values: np.ndarray) -> np.ndarray:
        return values

    @property
    def plane_names(self) -> Sequence[str]:
        return self.bands

    @property
    def _plane_shares(self) -> np.ndarray:
        return np.eye(len(self.bands))


class ClassContext(LayerContext, frozen=True):
    """The share of each common class, since a mean of class codes means nothing."""

    statistics = ("share",)

    of: Literal["classes"] = "classes"
    classes: tuple[tuple[int, float], ...]
    """The position of a band, and a code in it."""

    @classmethod
    def learn(cls, bands: Sequence[str], rows: np.ndarray) -> Self:
        """Take the classes that are commonest in (pixel, band) rows, unless they fill a band."""
        found = [
            (-count, band, code)
            for band, codes in enumerate(rows.T)
            for code, count in zip(*np.unique(codes, return_counts=True), strict=True)
            if count < len(rows)
        ]
        commonest = sorted(one[1:] for one in sorted(found)[:MOST_PLANES])
        return cls(bands=tuple(bands), classes=tuple(commonest))

    def planes(self, values: np.ndarray) -> np.ndarray:
        planes = np.empty((len(self.classes), values.shape[1]), np.float32)
        for plane, (band, code) in zip(planes, self.classes, strict=True):
            plane[:] = np.where(np.isnan(values[band]), np.nan, values[band] == code)
        return planes

    @property
    def plane_names(self) -> Sequence[str]:
        return [f"{self.bands[band]}={code:.9g}" for band, code in self.classes]

    @property
    def _plane_shares(self) -> np.ndarray:
        return np.eye(len(self.bands))[[band for band, _ in self.classes]]


class ComponentContext(LayerContext, frozen=True):
    """The mean and the standard deviation of a wide layer's leading principal components.

    For the same number of columns, more components in one window serve better than fewer in two.
    """

    of: Literal["components"] = "components"
    widths: tuple[int, ...] = WIDTHS[-1:]
    means: tuple[float, ...]
    deviations: tuple[float, ...]
    """With `means`, what standardises each band."""
    axes: tuple[tuple[float, ...], ...]
    """(component, band), each of length 1."""

    @classmethod
    def learn(cls, bands: Sequence[str], rows: np.ndarray) -> Self:
        """Find the axes along which standardised (pixel, band) rows vary most."""
        from sklearn.decomposition import PCA  # slow to import
        from sklearn.preprocessing import StandardScaler

        scaler, axes = StandardScaler(), []
        standard = scaler.fit_transform(rows.astype(np.float64))
        if standard.any():
            pca = PCA(min(MOST_PLANES, *rows.shape), svd_solver="covariance_eigh").fit(standard)
            axes = pca.components_[pca.explained_variance_ > _LEAST_VARIANCE].round(6).tolist()
        return cls(bands=tuple(bands), means=scaler.mean_, deviations=scaler.scale_, axes=axes)

    def planes(self, values: np.ndarray) -> np.ndarray:
        weights = (self._axes / self.deviations).astype(np.float32)
        return _project(np.ascontiguousarray(values), np.array(self.means, "f4"), weights)

    @property
    def _axes(self) -> np.ndarray:
        return np.reshape(self.axes, (-1, len(self.bands)))

    @property
    def plane_names(self) -> Sequence[str]:
        return [f"component_{number + 1}" for number in range(len(self.axes))]

    @property
    def _plane_shares(self) -> np.ndarray:
        return self._axes**2 / (self._axes**2).sum(axis=1, keepdims=True)


_STORED: TypeAdapter[LayerContext] = TypeAdapter(
    Annotated[BandContext | ClassContext | ComponentContext, Field(discriminator="of")]
)


def learn_context(holds: Holds, bands: Sequence[str], rows: np.ndarray) -> LayerContext | None:
    """A layer's context, from (pixel, band) rows that lack nothing. None if it has none."""
    context: LayerContext
    if holds == "classes":
        context = ClassContext.learn(bands, rows)
    elif len(bands) > MOST_PLANES:
        context = ComponentContext.learn(bands, rows)
    else:
        context = BandContext(bands=tuple(bands))
    return context if context.columns else None


def most_columns(holds: Holds, bands: int) -> int:
    """The most columns that `learn_context` adds to a layer of so many bands.

    >>> most_columns("measures", 3), most_columns("measures", 128)
    (12, 32)
    """
    return 2 * MOST_PLANES if holds == "classes" or bands > MOST_PLANES else 2 * len(WIDTHS) * bands


def read_context(stored: dict[str, Any]) -> LayerContext:
    """The context that `model_dump` described."""
    return _STORED.validate_python(stored)


@njit(nogil=True, cache=True)
def _project(values: np.ndarray, means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``weights @ (values - means)``. BLAS would round a pixel by its place among the others."""
    planes = np.zeros((len(weights), values.shape[1]), np.float32)
    for start in range(0, values.shape[1], _PIXELS_AT_ONCE):
        for band in range(len(values)):
            some, mean = values[band, start : start + _PIXELS_AT_ONCE], means[band]
            for plane in range(len(weights)):
                sums, weight = planes[plane, start:], weights[plane, band]
                for pixel in range(len(some)):
                    sums[pixel] += weight * (some[pixel] - mean)
    return planes
