import numpy as np
import pytest
from imblearn.ensemble import BalancedRandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ogfcloud.models.logistic import Logistic
from ogfcloud.models.random_forest import RandomForest
from tests.marks import NO_WARNINGS
from tests.tiny import make_parcels, write_study

ROWS = np.random.default_rng(0).normal([0, 5000, 1], [1, 100, 0], (40_000, 3)).astype("float32")
LABELS = (ROWS[:300, 0] + np.random.default_rng(1).normal(0, 0.5, 300) > 1).astype("int8")


@NO_WARNINGS
@pytest.mark.parametrize(
    ("kind", "parameters", "rival"),
    [
        (RandomForest, {"n_estimators": 8}, BalancedRandomForestClassifier(8, random_state=3)),
        (
            Logistic,
            {"C": 1.0},
            make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", tol=1e-8)),
        ),
    ],
)
def test_a_saved_model_scores_as_its_library_does(kind, parameters, rival):
    options = {"bands": "abc", "parameters": parameters, "seed": 3}
    model = kind.from_bytes(kind.fit(ROWS[:300], LABELS, np.ones(300), **options).to_bytes())
    expected = rival.fit(ROWS[:300].astype(float), LABELS).predict_proba(ROWS)[:, 1]
    np.testing.assert_allclose(model.score(ROWS), expected, atol=2e-3)
    np.testing.assert_allclose(model.score(ROWS[:9]), model.score(ROWS)[:9], atol=1e-7)
    assert model.importance()[0] > 0.7
    assert model.importance()[2] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("model", ["random_forest", "logistic"])
def test_a_parcel_study_maps_with_it(tmp_path, model):
    result = write_study(tmp_path, models=model).run(progress=False)
    assert result.parcels["old_growth"].tolist() == make_parcels()["old"].tolist()
