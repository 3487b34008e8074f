import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from vlaprobe.results.statistics import chance_corrected, holm, template_interval, wilson

quick = settings(derandomize=True, max_examples=150, deadline=None)
templates = st.lists(
    st.integers(0, 90).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))), max_size=20
)


@pytest.mark.parametrize(("hits", "n"), [(0, 1), (0, 54), (1, 12), (36, 72), (107, 108), (1000, 1000)])
def test_wilson_is_scipys(hits, n):
    assert wilson(hits, n) == pytest.approx(tuple(stats.binomtest(hits, n).proportion_ci(method="wilson")))


@pytest.mark.parametrize("episodes", [1, 6, 84, 10_000])
def test_six_working_templates_of_twelve_support_25_to_75_percent_however_many_episodes(episodes):
    interval = template_interval([episodes] * 6 + [0] * 6, [episodes] * 12)
    assert interval == pytest.approx((0.254, 0.746), abs=0.001)


def test_all_and_none_leave_room_for_unseen_templates():
    assert template_interval([1000] * 12, [1000] * 12) == pytest.approx((0.757, 1), abs=0.001)
    assert template_interval([0] * 18, [1000] * 18) == pytest.approx((0, 0.176), abs=0.001)


def test_templates_that_agree_narrow_the_interval_but_not_to_a_point():
    assert template_interval([500] * 12, [1000] * 12) == pytest.approx((0.379, 0.621), abs=0.001)


def test_no_episodes_say_nothing():
    assert template_interval([], []) == template_interval([0, 0], [0, 0]) == (0, 1)


@quick
@given(templates)
def test_the_interval_holds_wilsons_and_mirrors_for_misses(templates):
    hits, counts = [hit for hit, _ in templates], [n for _, n in templates]
    low, high = template_interval(hits, counts)
    wilson_low, wilson_high = wilson(sum(hits), sum(counts))
    assert 0 <= low <= wilson_low <= wilson_high <= high <= 1
    assert template_interval([n - hit for hit, n in templates], counts) == pytest.approx((1 - high, 1 - low))


@pytest.mark.parametrize("count", [12, 18])
def test_exact_coverage_when_each_template_always_works_or_always_fails(count):
    working, rates = np.arange(count + 1), np.linspace(0.001, 0.999, 999)[:, None]
    low, high = np.transpose([template_interval([80] * k + [0] * (count - k), [80] * count) for k in working])
    coverage = (stats.binom.pmf(working, count, rates) * ((low <= rates) & (rates <= high))).sum(axis=1)
    print(f"{count} all-or-none templates: mean {coverage.mean():.3f}, least {coverage.min():.3f}")
    assert coverage.mean() > 0.95
    assert coverage.min() > 0.91  # Wilson's own falls to 0.84 near the ends


@pytest.mark.parametrize("count", [12, 18])
@pytest.mark.parametrize("episodes", [6, 84, "uneven"])
def test_simulated_coverage_when_templates_differ_by_degrees(count, episodes):
    rng, runs, ours, wilsons = np.random.default_rng(0), 1000, [], []
    for correlation in (0.01, 0.1, 0.5, 0.9):
        for rate in (0.5, 0.7, 0.9, 0.98):
            shape = (runs, count)
            counts = rng.integers(0, 85, shape) if episodes == "uneven" else np.full(shape, episodes)
            firmness = 1 / correlation - 1
            hits = rng.binomial(counts, rng.beta(rate * firmness, (1 - rate) * firmness, shape))
            for found, bounds in (
                (ours, map(template_interval, hits.tolist(), counts.tolist())),
                (wilsons, map(wilson, hits.sum(axis=1).tolist(), counts.sum(axis=1).tolist())),
            ):
                found.append(np.mean([low <= rate <= high for low, high in bounds]))
    print(f"{count} x {episodes}: mean {np.mean(ours):.3f}, least {min(ours):.3f}; Wilson {min(wilsons):.3f}")
    assert min(ours) > 0.93
    assert min(wilsons) < 0.7


def test_the_score_is_zero_at_chance_and_one_when_always_right():
    assert [chance_corrected(rate, 3) for rate in (0, 1 / 3, 2 / 3, 1)] == pytest.approx([-0.5, 0, 0.5, 1])
    assert chance_corrected(1, 1) is None


def test_holm_by_hand():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.7]) == [1, 1]


@quick
@given(st.lists(st.floats(0, 0.2), max_size=12))
def test_holm_rejects_what_stepping_down_rejects(p_values):
    left = sorted(p_values)
    while left and left[0] * len(left) <= 0.05:
        left.pop(0)
    assert [adjusted <= 0.05 for adjusted in holm(p_values)] == [p not in left for p in p_values]
