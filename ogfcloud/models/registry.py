"""The names that a study can list under `models`."""

from ogfcloud.models.base import Model
from ogfcloud.parts import Registry

MODELS: Registry[Model] = Registry(
    "models",
    xgboost="boosting:BoostedTrees",
    cnn_3="cnn:Cnn3",
    cnn_5="cnn:Cnn5",
    cnn_7="cnn:Cnn7",
    random_forest="random_forest:RandomForest",
    logistic="logistic:Logistic",
    classifier="classifier:Classifier",
)
