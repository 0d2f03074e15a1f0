"""The names that a study can list under `models`."""

from ogfcloud.models.base import Model
from ogfcloud.models.boosting import BoostedTrees
from ogfcloud.models.cnn import Cnn3, Cnn5, Cnn7
from ogfcloud.models.logistic import Logistic
from ogfcloud.models.random_forest import RandomForest

MODELS: dict[str, type[Model]] = {
    "xgboost": BoostedTrees,
    "cnn_3": Cnn3,
    "cnn_5": Cnn5,
    "cnn_7": Cnn7,
    "random_forest": RandomForest,
    "logistic": Logistic,
}
