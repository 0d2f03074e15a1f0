"""A survey of a study whose output is on MinIO."""

from ogfcloud import design_survey, estimate_survey
from tests import tiny
from tests.survey.field import visit


def test_a_sheet_filled_in_on_s3_survives_another_design_and_gives_the_area(bucket, tmp_path):
    result = tiny.write_study(tmp_path, output=f"{bucket}/my study").run(progress=False)
    survey = design_survey(result)
    assert survey.path == f"{bucket}/my study/surveys/{survey.id}"
    filled = visit(survey).to_csv(index=False).encode()
    survey.store.write(f"surveys/{survey.id}/sheet.csv", filled)
    assert design_survey(result) == survey
    assert round(estimate_survey(result).summary["old_growth_ha"]) == 32 * tiny.PARCEL_HA
