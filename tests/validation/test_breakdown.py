import numpy as np
import pandas as pd
import pytest

from ogfcloud.validation.breakdown import skill_by_stratum


@pytest.mark.parametrize(
    ("zones", "has_interval"),
    [([1, 1, 1, 1], False), ([1, 2, 1, 3], False), ([1, 2, 3, 2], False), ([1, 1, 2, 2], True)],
)
def test_a_stratum_with_a_class_in_one_zone_has_skill_but_no_interval(zones, has_interval):
    labels, scores = np.array([1, 0, 1, 0]), np.array([0.9, 0.8, 0.7, 0.6])
    strata = pd.DataFrame({"type": ["fir"] * 4})
    found = skill_by_stratum(labels, scores, strata, zones=np.array(zones))
    assert found["roc_auc"].item() == 0.75
    assert found.filter(regex="_low|_high").notna().iloc[0].tolist() == [has_interval] * 4
