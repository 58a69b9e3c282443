import numpy as np
import pytest

stats = pytest.importorskip("scipy.stats")

from benchmark.estimates import TOO_FEW, estimate_improvement, estimate_iqm, judge_difference  # noqa: E402


def tasks(*rows):
    return [np.array(row, float) for row in rows]


def test_the_iqm_pools_tasks_and_drops_a_quarter_at_each_end():
    assert estimate_iqm(tasks([-900, 1, 2, 3], [4, 9, 10, 900])).value == (2 + 3 + 4 + 9) / 4


def test_the_interval_is_the_bootstraps_middle_95_percent():
    # Of the 27 resamples of three runs, one is all 0 and one all 6: each is more than 2.5%.
    assert estimate_iqm(tasks([0, 3, 6])) == (3, (0, 6))
    assert estimate_iqm(tasks([0, 6])).interval is None
    # The IQM of n standard normal scores has a standard error near 1.093 / sqrt(n).
    low, high = estimate_iqm([stats.norm.ppf((np.arange(100) + 0.5) / 100)]).interval
    assert (low, high) == pytest.approx((-0.214, 0.214), abs=0.015)


def test_seeds_are_resampled_within_their_task():
    assert estimate_iqm(tasks([0, 0, 0], [1, 1, 1])) == (0.5, (0.5, 0.5))


def test_the_probability_counts_a_tie_as_half_and_each_task_alike():
    variant, baseline = tasks([1, 2, 3], [9, 9]), tasks([2, 2, 0, 5], [1])
    wins = stats.mannwhitneyu(variant[0], baseline[0]).statistic / 12
    assert wins == 0.5 and estimate_improvement(variant, baseline).value == (wins + 1) / 2


@pytest.mark.parametrize(
    ("variant", "baseline", "verdict"),
    [
        ([[5, 6, 7]], [[1, 2, 3]], TOO_FEW),
        ([[5, 6]] * 4, [[1, 2]] * 4, TOO_FEW),
        ([[5, 6, 7, 8]], [[1, 2, 3, 4]], "better"),
        ([[1, 2, 3, 4]], [[5, 6, 7, 8]], "worse"),
        ([[5, 6, 7]] * 2, [[1, 2, 3]] * 2, "better"),
        (
            [[4, 6, 7, 8]],
            [[1, 2, 3, 5]],
            "no clear difference",
        ),  # the interval alone would say better; p is 0.057
        ([[500] * 5], [[500] * 5], "no clear difference"),
        ([[5, 6, 7], [1, 2, 3]], [[1, 2, 3], [5, 6, 7]], "no clear difference"),
    ],
)
def test_a_verdict_needs_enough_seeds_the_interval_and_the_permutation_test(
    variant, baseline, verdict
):
    assert judge_difference(tasks(*variant), tasks(*baseline)) == verdict
