from itertools import combinations, product

import numpy as np
import pytest

from benchmarks.ceiling import sample, success_rates
from router_heads.protocol.ceiling import SampledOutcomes, ceiling_verdict


def _halves(query, chosen):
    return query[:, list(chosen)].mean(axis=1), np.delete(query, chosen, axis=1).mean(axis=1)


@pytest.mark.parametrize("seed", range(8))
def test_cross_fit_figures_agree_with_enumerating_every_split(seed):
    rng = np.random.default_rng(seed)
    k = 2 + seed % 4
    outcomes = rng.integers(0, 2, (3, 3, k))
    halves = [[_halves(query, chosen) for chosen in combinations(range(k), k // 2)] for query in outcomes]
    oracle = np.mean([[held[choosing.argmax()] for choosing, held in query] for query in halves])
    averaged = np.mean([[held[choosing == choosing.max()].mean() for choosing, held in query] for query in halves])
    single = np.mean(
        [held[choosing.argmax()] for choosing, held in (np.mean(split, axis=0) for split in product(*halves))]
    )
    pool = SampledOutcomes(outcomes)
    assert pool.per_query_oracle.mean(axis=1) == pytest.approx([oracle, averaged])
    assert pool.figures()["best_single_crossfit"] == pytest.approx(single, abs=0.01)
    assert pool.figures()["routing_headroom"] == pytest.approx(max(oracle - single, 0), abs=0.01)


def test_the_interval_agrees_with_a_plain_bootstrap():
    rng = np.random.default_rng(0)
    outcomes = sample(rng, success_rates(rng, 60, 3, 2), 4)
    plain = [
        SampledOutcomes(outcomes[rng.integers(60, size=60)], draws=64).figures()["routing_headroom"]
        for _ in range(1000)
    ]
    assert SampledOutcomes(outcomes).intervals()["routing_headroom"] == pytest.approx(
        np.percentile(plain, [2.5, 97.5]), abs=0.012
    )


@pytest.mark.parametrize("k", [5, 20])
def test_copies_of_one_model_have_no_headroom_even_from_sampling_noise(k):
    outcomes = np.repeat(np.random.default_rng(0).integers(0, 2, (50, 1, k)), 2, axis=1)
    assert SampledOutcomes(outcomes).intervals(200)["routing_headroom"] == pytest.approx((0, 0), abs=1e-10)


@pytest.mark.parametrize("k", range(1, 11))
def test_identical_models_are_seldom_router_bound(k):
    rng = np.random.default_rng(k)
    pools = (SampledOutcomes(sample(rng, success_rates(rng, 60, 2, 0), k), draws=32) for _ in range(60))
    labels = [ceiling_verdict(pool.intervals(300)["routing_headroom"], 0, None, 60, k, False)[0] for pool in pools]
    assert labels.count("ROUTER_BOUND") < 3


@pytest.mark.parametrize(
    ("arguments", "label", "words"),
    [
        (((0, 0.02), 0.05, None, 100, 5, False), "POOL_BOUND", "more samples may change"),
        (((0, 0.021), 0.05, 0.9, 100, 5, False), "INCONCLUSIVE", "(gap closed) is unreliable"),
        (((0.01, 0.1), 0.1, None, 100, 4, False), "ROUTER_BOUND", "weak evidence"),
        (((0.01, 0.1), 0.1, 0.49, 100, 5, False), "ROUTER_BOUND", "real headroom"),
        (((0.01, 0.1), 0.1, 0.5, 100, 5, False), "NEAR_CEILING", "at least half"),
        (((0.01, 0.1), 0.1, None, 29, 5, False), "INCONCLUSIVE", "fewer than 30"),
        (((0.01, 0.1), 0.1, None, 100, 1, False), "INCONCLUSIVE", "--deterministic"),
        (((0.01, 0.1), 0.1, 1.2, 100, 1, True), "NEAR_CEILING", "got lucky"),
        (((0, 0.01), 0.005, None, 100, 1, False), "POOL_BOUND", "Change the models"),
    ],
)
def test_verdicts(arguments, label, words):
    assert ceiling_verdict(*arguments)[0] == label
    assert words in ceiling_verdict(*arguments)[1]
