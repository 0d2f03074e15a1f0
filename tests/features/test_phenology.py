import numpy as np
import pytest

from ogfcloud.features.series import MEASURES, season_measures

DAYS = np.arange(0, 365, 5)
SEASON = np.interp(DAYS, [100, 140, 220, 320], [0.2, 0.8, 0.8, 0.3])


def reference(series, days):
    """The same measures, read off a finely sampled curve."""
    days, series = days[~np.isnan(series)], series[~np.isnan(series)]
    inner = [np.median(series[k - 1 : k + 2]) for k in range(1, len(series) - 1)]
    first = np.median([series[0], inner[0], 3 * inner[0] - 2 * inner[1]])
    last = np.median([series[-1], inner[-1], 3 * inner[-1] - 2 * inner[-2]])
    times = np.arange(days[0] * 200, days[-1] * 200 + 1) / 200
    curve = np.interp(times, days, [first, *inner, last])
    top, sides = curve.argmax(), []
    for t, c, share in [
        (times[: top + 1], curve[: top + 1], 0.25),
        (times[top:][::-1], curve[top:][::-1], 0.15),
    ]:
        t, c, height = t[c.argmin() :], c[c.argmin() :], np.ptp(c)
        day, lower, upper = (t[np.argmax(c >= c[0] + s * height)] for s in (share, 0.2, 0.8))
        sides.append((day, c[0] + share * height, c[0], 0.6 * height / abs(upper - lower)))
    days, values, lows, slopes = np.transpose(sides)
    area = curve[(times >= days[0]) & (times <= days[1])].sum() / 200
    return [*days, *values, curve[top], lows.mean(), curve[top] - lows.mean(), *slopes, area]


def test_a_trapezoid_gives_the_measures_worked_out_by_hand():
    area = 30 * (0.35 + 0.8) / 2 + 80 * 0.8 + 85 * (0.8 + 0.375) / 2
    expected = [110, 305, 0.35, 0.375, 0.8, 0.25, 0.55, 0.015, 0.005, area]
    np.testing.assert_allclose(season_measures(SEASON, DAYS), expected, rtol=1e-5)


def test_lone_spikes_change_nothing():
    spiked = SEASON.copy()
    spiked[[0, 7, 35, -1]] = -0.1, 0.9, 0.1, 0.95
    np.testing.assert_array_equal(season_measures(spiked, DAYS), season_measures(SEASON, DAYS))


def test_noisy_series_with_gaps_agree_with_a_slow_reference():
    rng = np.random.default_rng(0)
    series = (SEASON[:, None] + rng.normal(0, 0.05, (len(DAYS), 20))).astype("float32")
    series[rng.random(series.shape) < 0.5] = np.nan
    expected = [reference(pixel.astype(float), DAYS) for pixel in series.T]
    np.testing.assert_allclose(season_measures(series, DAYS).T, expected, rtol=2e-3)


def test_evergreen_forest_has_every_measure():
    found = dict(zip(MEASURES, season_measures(np.full(len(DAYS), 0.75), DAYS), strict=True))
    assert np.isfinite(list(found.values())).all()
    assert (found["amplitude"], found["rise_per_day"], found["season_sum"]) == (0, 0, 270)


def test_four_observations_are_too_few():
    assert np.isnan(season_measures(np.where(DAYS % 100, np.nan, SEASON), DAYS)).all()


def test_days_out_of_order_are_refused():
    with pytest.raises(ValueError, match="rising"):
        season_measures(SEASON, DAYS[::-1])
