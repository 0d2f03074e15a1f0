"""What does and does not raise an alert, on simulated scenes held in memory."""

from datetime import date, timedelta
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from ogfcloud.alerts.baseline import learn_baseline
from ogfcloud.alerts.losses import CONFIRMED, EPOCH, FIRST_SEEN, cohorts, judge_scene, new_state
from ogfcloud.alerts.peers import PeerBlocks
from ogfcloud.alerts.spectra import FRINGE, encode
from tests.alerts.forest import CLOUD, SHAPE, SNOW, blend, scene

STEP_M = 20
EVERYWHERE, WEST, PART = np.s_[:, :], np.s_[:, :48], np.s_[10:40, 30:70]


def days_of(year):
    return [date(year, 1, 4) + timedelta(10 * n) for n in range(36)]


def coded(values):
    return encode(values, np.ones(values.shape[1:], bool), STEP_M)


@cache
def baseline():
    return learn_baseline(np.array([coded(scene(day)) for day in days_of(2020)]), days_of(2020))


def follow(view, days=None):
    state, blocks = (
        new_state(baseline(), 2020),
        PeerBlocks(np.s_[0 : SHAPE[0], 0 : SHAPE[1]], STEP_M),
    )
    for day in days or days_of(2021):
        codes = coded(view(day))
        peers = blocks.compare([(blocks, blocks.count(codes, baseline(), day))])
        judge_scene(state, baseline(), codes, day, peers, blocks.within)
    return state


def dates(plane):
    return {str(EPOCH + timedelta(day)) for day in np.unique(plane[np.isfinite(plane)]).tolist()}


def covered(window, cover, share, months):
    def view(day):
        values = scene(day)
        blend(values, window, cover, share * (day.month in months))
        return values

    return view


HARMLESS = {
    "nothing": scene,
    "leaves fall three weeks early": lambda day: scene(day, autumn=269),
    "snow on part": covered(PART, SNOW, 0.4, (1, 2, 3, 11, 12)),
    "snow on all but a part": lambda day: np.where(
        np.pad(np.ones((20, 20), bool), [(5, 39), (60, 16)]),
        scene(day),
        covered(EVERYWHERE, SNOW, 0.1, (1, 2, 3))(day),
    ),
    **{f"cloud of {s}": covered(PART, CLOUD, s, (6, 7, 8)) for s in (0.05, 0.1, 0.2, 0.5, 1)},
    **{
        f"shadow of {s}": covered(PART, (0.02, 0.01, 0.04, 0.01), s, (6, 7))
        for s in (0.3, 0.5, 0.9)
    },
    "haze": covered(EVERYWHERE, CLOUD, 0.08, range(13)),
    "other processing": lambda day: scene(day) * np.float32([1.2, 1.2, 1.05, 1.3])[:, None, None],
}


@pytest.mark.parametrize("name", HARMLESS)
def test_weather_and_seasons_confirm_nothing(name):
    state = follow(HARMLESS[name])
    assert np.isfinite(state[0]).all()
    assert not np.isfinite(state[CONFIRMED]).any()


@pytest.mark.parametrize(
    ("cut", "felled", "seen", "confirmed"),
    [
        (PART, "2021-07-01", "2021-07-03", "2021-07-13"),
        (np.s_[5:9, 60:64], "2021-02-01", "2021-02-03", "2021-02-13"),  # conifers in winter
        (np.s_[:, :64], "2021-07-01", "2021-07-03", "2021-07-13"),  # two thirds of all in view
        (EVERYWHERE, "2021-07-01", "2021-07-03", "2021-08-02"),
    ],
)
def test_a_cut_is_dated_to_the_pixel(cut, felled, seen, confirmed):
    state = follow(lambda day: scene(day, cuts=[cut] * (str(day) >= felled)))
    truth = np.zeros(SHAPE, bool)
    truth[cut] = True
    np.testing.assert_array_equal(cohorts(state), 2021 * truth)
    assert (dates(state[FIRST_SEEN]), dates(state[CONFIRMED])) == ({seen}, {confirmed})


@pytest.mark.parametrize("side", [4, 8, 12])
def test_a_cut_is_found_in_a_wood_of_a_few_hectares(side):
    wood, day = np.s_[0:side, 0:side], date(2021, 7, 3)
    usual, blocks = baseline()[wood].copy(), PeerBlocks(wood, STEP_M)
    state = new_state(usual, 2020)
    codes = coded(scene(day, cuts=[np.s_[: side // 2, :]])[:, *wood].copy())
    peers = blocks.compare([(blocks, blocks.count(codes, usual, day))])
    judge_scene(state, usual, codes, day, peers, blocks.within)
    assert (cohorts(state) == 1).mean(axis=1).tolist() == [1] * (side // 2) + [0] * (side // 2)


def test_a_small_hole_in_the_cloud_is_not_judged():
    def view(day):
        values = np.full((4, *SHAPE), np.nan, np.float32)
        values[:, :6, :6] = scene(day, cuts=[np.s_[:3, :]])[:, :6, :6]
        return values

    assert not cohorts(follow(view, [date(2021, 7, 3)])).any()


def test_broadleaves_cut_in_winter_show_once_the_others_are_in_leaf():
    state = follow(lambda day: scene(day, cuts=[np.s_[5:9, 5:9]]))
    assert np.isfinite(state[CONFIRMED]).sum() == 16
    assert (
        "2021-05-01" < min(dates(state[FIRST_SEEN])) < max(dates(state[CONFIRMED])) < "2021-06-15"
    )


def test_a_loss_that_is_not_seen_again_is_withdrawn():
    first, second = date(2021, 7, 3), date(2021, 7, 13)

    def view(day):
        return scene(day, cuts=[PART] * (day == first))

    assert (cohorts(follow(view, [first])) == 1).sum() == 30 * 40
    assert not cohorts(follow(view, [first, second])).any()
    out_of_season = follow(
        lambda day: view(first if day == first else second), [first, date(2021, 12, 1)]
    )
    assert not cohorts(out_of_season).any()


@given(st.integers(0, 1000))
def test_the_fringe_is_that_of_scipy(seed):
    masked = ndimage.uniform_filter(np.random.default_rng(seed).random(SHAPE), 7) > 0.55
    found = coded(np.where(masked, np.float32(np.nan), scene("2020-07-01")))[FRINGE]
    cloud = ndimage.minimum_filter(masked, 5, mode="constant", cval=True)
    np.testing.assert_array_equal(found, ndimage.maximum_filter(cloud, 21, mode="constant"))


@given(st.integers(1, SHAPE[0] - 1), st.integers(1, SHAPE[1] - 1))
def test_peers_do_not_depend_on_the_tiles(row, column):
    day, whole = date(2021, 7, 3), PeerBlocks(np.s_[0 : SHAPE[0], 0 : SHAPE[1]], 200)
    codes = coded(covered(PART, CLOUD, 0.04, [7])(day))
    expected = whole.compare([(whole, whole.count(codes, baseline(), day))])
    rows, columns = [slice(0, row), slice(row, 64)], [slice(0, column), slice(column, 96)]
    tiles = [PeerBlocks((y, x), 200) for y in rows for x in columns]
    counted = [
        (t, t.count(codes[:, *t.window].copy(), baseline()[t.window].copy(), day)) for t in tiles
    ]
    top, left = tiles[-1].corner
    np.testing.assert_array_equal(tiles[-1].compare(counted), expected[:, top:, left:])
