"""What export counts and checks before it writes a router."""

import numpy as np
import pytest

from router_heads import Guarantee
from router_heads.deploy.document import RoundOffCheck
from router_heads.export import calibration
from router_heads.export.pair_choice import WantedRouter, choose
from router_heads.export.pair_router import RouterExport
from router_heads.protocol.policies import ALWAYS
from router_heads.training.runs.study import Study
from tests.support.logs import imported, make_log
from tests.support.planted import fit_all


@pytest.fixture
def export():
    """Users of two rows each. Half of the calibration users have a row in train too."""
    parts = np.repeat(["train", "validation", "calibration", "test"], [200, 100, 200, 100])
    users = np.arange(600) // 2
    users[300:400] = users[:100]
    imported(make_log(600).assign(part=parts, user=users), split="part", group="user")
    fit_all("p")
    chosen = choose(Study(), None, WantedRouter(), None)
    return RouterExport(chosen.pair_results, chosen.result)


def test_groups_count_once_and_those_of_train_not_at_all(export):
    assert len(calibration.sample_from_split(export, outcomes=True).scores) == 50
    assert export.document().reference_rows == 50


def test_rows_that_the_exported_thresholds_decide_otherwise_are_counted(export):
    export.policies[90] = ALWAYS
    export.check_on(export.pair.validation)
    assert export.agreement["validation"] == RoundOffCheck(rows=100, differing=10)


def test_a_call_guarantee_never_takes_a_bolder_policy_that_validation_prefers(export):
    assert export.result.thresholds.validation.call[export.budget] > 0.2
    scores = export.scores(export.pair.train)
    export.set_guarantee(Guarantee("calls", 0.1), scores, None)
    assert 0 < export.policy.calls(scores).mean() < 0.1
