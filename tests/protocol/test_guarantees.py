"""Scores are uniform, and a row is rescued with chance 0.4 x score and harmed with 0.1: true rates are known."""

import numpy as np
import pytest
from scipy import stats

from router_heads import Guarantee, InputError
from router_heads.protocol.drift import DriftMonitor, expected_range
from router_heads.protocol.guarantees import lower_rate, upper_rate
from router_heads.protocol.outcomes import Outcomes
from router_heads.protocol.policies import ALWAYS, NEVER, Policy, fit_policies, policy_curve, with_slack

DRAWS = 1000
ROWS = 500
ALLOWED = 73
LIMITS = {"calls": 0.2, "accuracy": 0.04, "harm": 0.04}


def true_risk(kind, policy):
    t = float(policy.operator == "never") if policy.threshold is None else policy.threshold
    return {"calls": 1 - t, "harm": 0.1 * (1 - t), "accuracy": 0.2 * t**2 - 0.1 * t}[kind]


def simulate(kind, draws=DRAWS):
    """The true risk of the guaranteed and of the uncorrected threshold in each draw."""
    rng = np.random.default_rng(0)
    guarantee = Guarantee(kind, LIMITS[kind])
    policies = fit_policies(rng.random(2000))
    risks = []
    for _ in range(draws):
        scores, lots = rng.random((2, ROWS))
        outcomes = Outcomes(lots >= 0.4 * scores, lots < 0.9)
        if kind == "calls":
            chosen = guarantee.call_cap(scores), fit_policies(scores)[20]
        elif kind == "harm":
            seen = [((lots >= 0.9) & policy.calls(scores)).mean() for policy in policies]
            chosen = (
                policies[guarantee.certified(policies, scores, outcomes)[-1]],
                policies[np.flatnonzero(np.array(seen) <= 0.04)[-1]],
            )
        else:
            metric = policy_curve(scores, outcomes, policies).metric
            chosen = (
                policies[guarantee.certified(policies, scores, outcomes)[0]],
                policies[(metric >= metric[-1] - 0.04).argmax()],
            )
        risks.append([true_risk(kind, policy) for policy in chosen])
    return np.array(risks).T


@pytest.mark.parametrize("kind", LIMITS)
@pytest.mark.slow
def test_the_guarantee_holds_where_the_uncorrected_threshold_fails(kind):
    guaranteed, uncorrected = simulate(kind)
    violations = [int((risks > LIMITS[kind]).sum()) for risks in (guaranteed, uncorrected)]
    print(kind, violations)
    assert violations[0] <= ALLOWED < violations[1]
    assert np.percentile(guaranteed, 90) > LIMITS[kind] / 5  # and not by always taking the safe end


def test_the_bounds_are_clopper_pearsons():
    assert (lower_rate(7, 90, 0.025), upper_rate(7, 90, 0.025)) == pytest.approx(stats.binomtest(7, 90).proportion_ci())


def test_too_few_rows_are_refused_with_the_number_needed():
    with pytest.raises(InputError, match="at least 59 independent rows"):  # 0.95 ** 59 < 0.05 < 0.95 ** 58
        Guarantee("calls", 0.05).call_cap(np.arange(58.0))
    assert Guarantee("calls", 0.05).call_cap(np.arange(59.0)).calls(np.arange(59.0)).sum() == 0


def test_the_accuracy_guarantee_spends_half_of_delta_on_each_of_its_two_bounds():
    """9 missed rescues in 500 rows are below 3.3% with 95% confidence, and not with 97.5%."""
    assert stats.beta.ppf(0.95, 10, 491) < 0.033 < stats.beta.ppf(0.975, 10, 491)
    outcomes = Outcomes(np.arange(500) >= 9, np.ones(500))
    assert Guarantee("accuracy", 0.033).certified([NEVER, ALWAYS], np.zeros(500), outcomes) == [1]
    assert Guarantee("accuracy", 0.035).certified([NEVER, ALWAYS], np.zeros(500), outcomes) == [0, 1]


@pytest.mark.parametrize(("operator", "called"), [("ge", True), ("gt", False)])
def test_round_off_does_not_move_a_score_across_the_threshold_that_it_ties_with(operator, called):
    policy = with_slack(Policy(operator, 0.5), np.array([0.1, 0.5, 0.5, 0.9]), round_off=1e-6)
    assert policy.calls(np.array([0.1, 0.5 - 1e-7, 0.5 + 1e-7, 0.9])).tolist() == [False, called, called, True]


def _drifts(rng, rates, validation_rows):
    monitor = DriftMonitor(*expected_range(rng.binomial(validation_rows, 0.2) / validation_rows, validation_rows))
    monitor.observe(rng.random(len(rates)) < rates)
    return monitor.status().drifted


@pytest.mark.parametrize("validation_rows", [200, 1_000_000])
def test_false_alarms_are_rare_although_every_decision_is_a_look(validation_rows):
    rng = np.random.default_rng(0)
    alarms = sum(_drifts(rng, np.full(5000, 0.2), validation_rows) for _ in range(400))
    print(validation_rows, alarms)
    assert alarms <= 20


@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_a_late_change_is_noticed(rate):
    rng = np.random.default_rng(0)
    assert all(_drifts(rng, np.repeat([0.2, rate], [10_000, 4000]), 2000) for _ in range(10))


def test_the_monitor_does_not_depend_on_how_decisions_are_batched():
    calls = np.random.default_rng(0).random(3000) < 0.3
    single = DriftMonitor(0.15, 0.25)
    first = None
    for count, call in enumerate(calls, 1):
        single.observe(np.array([call]))
        first = first or (single.status().drifted and count)
    for rows, drifted in ((first - 1, False), (first, True)):
        whole = DriftMonitor(0.15, 0.25)
        whole.observe(calls[:rows])
        assert whole.status().drifted == drifted
