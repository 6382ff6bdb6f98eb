import numpy as np
import pytest
from sklearn.metrics import f1_score

from router_heads.errors import InputError
from router_heads.protocol.confidence import confidence_scores, confidence_statistics
from router_heads.protocol.cost import Costs
from router_heads.protocol.outcomes import Outcomes
from router_heads.protocol.policies import Policy, exact_curve, score25
from router_heads.protocol.thresholds import OperatingRule, Thresholds

SCORES = [0.9, 0.8, 0.8, 0.8, 0.5, 0.4, 0.3, 0.3, 0.1, 0, *(-n / 10 for n in range(1, 11))]
STATES = "RRHCRWCHCCCCWCCHCCRC"
WORKED = Outcomes([state in "CH" for state in STATES], [state in "CR" for state in STATES])


def test_the_worked_example():
    assert exact_curve(SCORES, WORKED)[:26:5] == pytest.approx([0.70, 0.75, 0.80, 0.75, 0.75, 0.80])
    thresholds = Thresholds.fit(SCORES, WORKED).to_test(SCORES, WORKED)
    expected = [("never", None), ("ge", 0.9), ("gt", 0.8), ("gt", 0.8), ("ge", 0.8), ("ge", 0.5)]
    assert thresholds.policies[:26:5] == [Policy(*policy) for policy in expected]
    assert thresholds.validation.metric[:26:5] == pytest.approx([0.70, 0.75, 0.75, 0.75, 0.75, 0.80])
    figures = thresholds.row()
    assert (figures["validation_score25"], figures["test_fixed_score25"]) == pytest.approx((0.76, 0.75))
    assert (figures["nominal_budget"], figures["operator"], figures["threshold"]) == (25, "ge", 0.5)


def _random_case(rng, events):
    rows = rng.integers(1, 130)
    scores = rng.integers(0, rng.choice([2, 6, 1000]), rows) / 7
    if not events:
        small, large = rng.integers(0, 3, (2, rows)) / 2
        return scores, Outcomes(small, large), lambda calls: np.where(calls, large, small).mean()
    small, large = rng.integers(-1, 2, (2, rows, events))
    truth = rng.random((rows, events)) < rng.choice([0.02, 0.5])

    def metric(calls):
        said = np.where(np.asarray(calls)[:, None], large, small) == 1
        tp = (said & truth).sum(0)
        wrong = (said != truth).sum(0)
        return np.mean([2 * t / (2 * t + w) if t + w else 0 for t, w in zip(tp, wrong, strict=True)])

    return scores, Outcomes(small, large, truth), metric


@pytest.mark.parametrize("seed", range(40))
def test_curves_policies_and_the_operating_point_agree_with_brute_force(seed):
    rng = np.random.default_rng(seed)
    scores, outcomes, metric = _random_case(rng, 3 * (seed % 2))
    test_scores, test_outcomes, test_metric = _random_case(rng, 3 * (seed % 2))
    thresholds = Thresholds.fit(scores, outcomes).to_test(test_scores, test_outcomes)
    rows = len(scores)
    exact = exact_curve(scores, outcomes)
    candidates = []
    order = sorted(range(rows), key=lambda row: (-scores[row], row))
    for budget in range(101):
        k = rows * budget // 100
        assert exact[budget] == pytest.approx(metric([row in order[:k] for row in range(rows)]))
        threshold = -np.inf if k == rows else np.inf if k == 0 else scores[order[k - 1]]
        decide = np.greater_equal if (scores >= threshold).sum() <= k else np.greater
        calls = decide(scores, threshold)
        test_calls = decide(test_scores, threshold)
        assert thresholds.validation.call[budget] == calls.mean()
        assert thresholds.test.call[budget] == test_calls.mean()
        assert thresholds.test.metric[budget] == pytest.approx(test_metric(test_calls))
        candidates.append((-round(metric(calls), 11), calls.sum(), budget))
    assert thresholds.budget == min(candidates[1:100])[2]


@pytest.mark.parametrize("seed", range(10))
def test_macro_f1_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    _, outcomes, _ = _random_case(rng, 4)
    calls = rng.random(len(outcomes)) < 0.4
    said = np.where(calls[:, None], outcomes.large, outcomes.small) == 1
    assert outcomes.metric(calls) == pytest.approx(f1_score(outcomes.truth, said, average="macro", zero_division=0))


def test_a_missing_prediction_is_wrong_but_no_false_positive():
    outcomes = Outcomes([[1], [-1]], [[1], [0]], [[1], [0]])
    assert outcomes.metric(False) == 1
    assert outcomes.states.tolist() == [[1, 0, 0, 0], [0, 1, 0, 0]]


def test_targets_of_several_events_and_of_grades():
    assert Outcomes([[1, 0, 1, 1]], [[1, 1, 0, 0]]).states.tolist() == [[0.25, 0.25, 0.5, 0]]
    assert Outcomes([0.25], [0.5]).states.tolist() == [[0.125, 0.375, 0.125, 0.375]]


def test_nan_scores_are_refused():
    with pytest.raises(InputError, match="row 1 .* NaN"):
        score25([0, np.nan], Outcomes([1, 0], [0, 1]))


def test_equal_scores_call_nobody_and_say_so():
    notes = " ".join(Thresholds.fit(np.zeros(20), WORKED).notes())
    assert all(
        words in notes for words in ("never calls the large model", "loses to the large model", "less than half filled")
    )


@pytest.mark.parametrize(
    ("rule", "value", "budget", "met"),
    [
        ("best", None, 25, True),
        ("max_calls", 0.2, 5, True),
        ("max_calls", 0, 0, True),
        ("max_cost", 3, 5, True),  # 1 + 10 x calls
        ("max_cost", 0.5, 0, False),
        ("min_quality", 0.75, 5, True),
        ("min_quality", 0.7, 0, True),
        ("min_quality", 0.9, 25, False),
        ("price", 0.2, 25, True),  # 0.80 - 0.05 beats 0.75 - 0.01
        ("price", 0.3, 5, True),
    ],
)
def test_operating_rules_on_the_worked_example(rule, value, budget, met):
    thresholds = Thresholds.fit(SCORES, WORKED, OperatingRule(rule, value), Costs(small=1, large=10))
    assert (thresholds.budget, thresholds.rule_met) == (budget, met)


def test_never_and_always_can_win_only_when_asked_for():
    scores = np.arange(200.0)
    ones = np.ones(200)
    zeros = np.zeros(200)
    for outcomes, published, best in ((Outcomes(ones, zeros), 1, 0), (Outcomes(zeros, ones), 99, 100)):
        assert Thresholds.fit(scores, outcomes).budget == published
        assert Thresholds.fit(scores, outcomes, OperatingRule("best")).budget == best


def test_confidence_statistics_and_scores():
    assert confidence_statistics([[0.5, 0.25, 0.25, 0]])[0] == pytest.approx([0.5, 0.25, 1.5 * np.log(2)])
    assert confidence_statistics([[0.2]])[0, :2] == pytest.approx([0.8, 0.6])
    assert confidence_scores(np.array([0.0, 0.9, np.nan])).tolist() == [0, -0.9, 1]
    with pytest.raises(InputError, match="softmax"):
        confidence_statistics([[2.0, -1.0]])
