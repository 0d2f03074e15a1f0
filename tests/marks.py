"""Marks that many tests share."""

import pytest

NO_WARNINGS = pytest.mark.filterwarnings(
    "error",
    "ignore::PendingDeprecationWarning",
    # The garbage of an earlier test may be collected at any moment.
    "ignore::ResourceWarning",
    "ignore::pytest.PytestUnraisableExceptionWarning",
    # rasterio hides this in a way that fails now and then among threads.
    "ignore::rasterio.errors.NotGeoreferencedWarning:rasterio.features",
)
