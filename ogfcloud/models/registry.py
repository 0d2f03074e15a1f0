"""The names that a study can list under `models`."""

from ogfcloud.models.base import Model
from ogfcloud.models.boosting import BoostedTrees

MODELS: dict[str, type[Model]] = {
    "xgboost": BoostedTrees,
}
