"""The verdicts on a plan. They stand apart from `plan_verdict`, which needs SciPy, because a deployment names them."""

SWITCH = "switch"
ROUTE = "route"
PROMISING = "promising"
DO_NOT_ROUTE = "do_not_route"
