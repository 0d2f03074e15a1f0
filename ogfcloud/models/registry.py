"""The names that a study can list under `models`."""

from ogfcloud.models.base import Model
from ogfcloud.models.boosting import BoostedTrees
from ogfcloud.models.cnn import Cnn3, Cnn5, Cnn7

MODELS: dict[str, type[Model]] = {
    "xgboost": BoostedTrees,
    "cnn_3": Cnn3,
    "cnn_5": Cnn5,
    "cnn_7": Cnn7,
}
