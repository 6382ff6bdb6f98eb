"""The oracle ceiling of a pool of models, from outcomes `(queries, models, samples)`, and the verdict on it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import comb

import numpy as np

RESAMPLES = 2000
EXACT_SPLITS = 1000  # the most splits that are enumerated and not sampled, which covers K up to 12
SAMPLED_SPLITS = 256
CHUNK = 4_000_000  # numbers in one temporary array
ZERO = 1e-9
SMALL_HEADROOM = 0.02
FEWEST_QUERIES = 30
RELIABLE_SAMPLES = 5
_MEANING = {
    "POOL_BOUND": "No router can gain much over the best single model. Change the models, not the router.",
    "ROUTER_BOUND": "There is real headroom over the best single model, and a better router can gain it.",
    "NEAR_CEILING": (
        "There is real headroom, and the router already gains at least half of it. To gain much more, use better "
        "models."
    ),
    "INCONCLUSIVE": "These data do not show whether routing can help.",
}


@dataclass(frozen=True)
class SampledOutcomes:
    """K outcomes of 0 or 1 for each query and model, and the ceiling's figures from them.

    Here a split divides a query's K samples into a choosing half, which picks a model, and a held-out half, which
    scores it.
    """

    outcomes: np.ndarray
    seed: int = 0
    draws: int = 4000  # the most draws over which the best single model is cross-fitted; a draw splits every query

    @cached_property
    def p(self) -> np.ndarray:
        """Each model's mean outcome on each query, as `(queries, models)`."""
        return np.asarray(self.outcomes.mean(axis=2, dtype=np.float64))

    @property
    def k(self) -> int:
        """The number of samples for each query and model."""
        return int(self.outcomes.shape[2])

    @property
    def exact(self) -> bool:
        """Whether a query's splits are few enough to be enumerated."""
        return comb(self.k, self.k // 2) <= EXACT_SPLITS

    def _chosen_sums(self, rows: slice, masks: np.ndarray) -> np.ndarray:
        """Count the successes in the choosing half, as `(queries, splits, models)`.

        `masks` flags the samples of that half, and is `(queries or 1, splits, K)`.
        """
        return masks.astype(np.float32) @ self.outcomes[rows].astype(np.float32).transpose(0, 2, 1)

    def _random_masks(self, generator: np.random.Generator, queries: int, splits: int) -> np.ndarray:
        """Draw random choosing halves, as flags `(queries, splits, K)`."""
        half = np.broadcast_to(np.arange(self.k) < self.k // 2, (queries, splits, self.k))
        return generator.permuted(half, axis=2)

    def _slices(self, splits: int) -> list[slice]:
        """Cut the queries into chunks whose temporary arrays hold about `CHUNK` numbers."""
        step = max(1, CHUNK // (splits * max(self.outcomes.shape[1:])))
        return [slice(start, start + step) for start in range(0, len(self.p), step)]

    @cached_property
    def per_query_oracle(self) -> np.ndarray:
        """The held-out score of the model that is chosen for each query, as `(2, queries)`.

        In the first row a tie goes to the first model. In the second, tied models are averaged.
        """
        k = self.k
        half = self.k // 2
        if k == 1:
            return np.stack([self.p.max(axis=1)] * 2)
        generator = np.random.default_rng([self.seed, 0])
        parts = []
        all_masks = np.array([[np.isin(range(k), c) for c in combinations(range(k), half)]]) if self.exact else None
        for rows in self._slices(comb(k, half) if self.exact else SAMPLED_SPLITS):
            p = self.p[rows, None]
            masks = self._random_masks(generator, len(p), SAMPLED_SPLITS) if all_masks is None else all_masks
            sums = self._chosen_sums(rows, masks)
            # Centring changes nothing when splits are enumerated. When they are sampled, it makes a model that is
            # always chosen score exactly its p, so that sampling noise cannot pass for headroom.
            held_out = p - (sums - sums.mean(axis=1, keepdims=True, dtype=np.float64)) / (k - half)
            first_best_score = np.take_along_axis(held_out, sums.argmax(axis=2)[..., None], axis=2)[..., 0]
            tied = sums == sums.max(axis=2, keepdims=True)
            mean_tied_score = (held_out * tied).sum(axis=2) / tied.sum(axis=2)
            parts.append([first_best_score.mean(axis=1), mean_tied_score.mean(axis=1)])
        return np.hstack(parts)

    @cached_property
    def _draws(self) -> np.ndarray:
        """The successes in the choosing half, as `(queries, draws, models)`. Each draw splits each query separately."""
        draws_that_fit = 2 * CHUNK // self.outcomes[:, 0].size // max(1, self.p.shape[1] // self.k)  # in memory
        count = min(self.draws, max(64, draws_that_fit))
        generator = np.random.default_rng([self.seed, 1])
        parts = (
            self._chosen_sums(rows, self._random_masks(generator, len(self.p[rows]), count))
            for rows in self._slices(count)
        )
        return np.concatenate(list(parts))

    def _single_crossfit(self, means: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Return the held-out score of the one model that is best on the choosing halves, averaged over the draws.

        `means` has each model's mean outcome, `(..., models)`. `sums` has its successes in the choosing halves of all
        queries, `(..., draws, models)`.
        """
        luck = (sums - sums.mean(axis=-2, keepdims=True)) / (len(self.p) * (self.k - self.k // 2))
        chosen = np.round(sums, 6).argmax(axis=-1)[..., None]
        return np.take_along_axis(means[..., None, :] - luck, chosen, axis=-1)[..., 0].mean(axis=-1)

    def _figures(self, weights: np.ndarray, crossfit: np.ndarray | None) -> dict[str, np.ndarray]:
        """Return the ceiling's figures by name, under query weights `(..., queries)` that sum to 1.

        `crossfit` is the cross-fitted score of the best single model, or None if K is 1 and nothing can be held out.
        """
        votes = self.p >= 0.5
        best = (weights @ self.p).max(axis=-1)
        vote_best = (weights @ votes).max(axis=-1)
        single = best if crossfit is None else crossfit
        oracle, averaged = (np.maximum(weights @ values, single) for values in self.per_query_oracle)
        clairvoyant = weights @ (1 - (1 - self.p).prod(axis=1))
        vote_oracle = weights @ votes.any(axis=1)
        return {
            "best_single": best,
            "best_single_crossfit": single,
            "routing_oracle": oracle,
            "routing_oracle_ties_averaged": averaged,
            "routing_oracle_naive": weights @ self.p.max(axis=1),
            "routing_headroom": oracle - single,
            "routing_headroom_naive": weights @ self.p.max(axis=1) - best,
            "clairvoyant_any": clairvoyant,
            "unroutable_noise": clairvoyant - oracle,
            "vote_oracle": vote_oracle,
            "vote_best_single": vote_best,
            "routing_headroom_thresh": vote_oracle - vote_best,
            "disagreement_rate": weights @ (votes.any(axis=1) & ~votes.all(axis=1)),
        }

    def figures(self) -> dict[str, float]:
        """Return the ceiling's figures by name, with all queries weighed equally."""
        crossfit = None
        if self.k > 1:
            crossfit = self._single_crossfit(self.p.mean(axis=0), self._draws.sum(axis=0, dtype=np.float64))
        uniform = np.full(len(self.p), 1 / len(self.p))
        return {name: float(value) for name, value in self._figures(uniform, crossfit).items()}

    def intervals(self, resamples: int = RESAMPLES) -> dict[str, tuple[float, float]]:
        """Return each figure's 95% percentile interval over bootstrap resamples of the queries.

        A query drawn w times is w queries, each split on its own. Its luck in a split is therefore scaled by sqrt(w),
        which gives the sum over those copies its exact mean and covariance in one matrix product.
        """
        queries, models = self.p.shape
        generator = np.random.default_rng([self.seed, 2])
        parts = []
        expected = self.p * (self.k // 2)
        luck = (self._draws[:, :256] - expected[:, None]).reshape(queries, -1) if self.k > 1 else np.empty((0, 0))
        step = max(1, CHUNK // max(queries, luck.shape[1]))
        for start in range(0, resamples, step):
            drawn = generator.integers(queries, size=(min(step, resamples - start), queries))
            counts = np.array([np.bincount(row, minlength=queries) for row in drawn], dtype=np.float64)
            crossfit = None
            if self.k > 1:
                sums = (counts @ expected)[:, None] + (np.sqrt(counts) @ luck).reshape(len(counts), -1, models)
                crossfit = self._single_crossfit(counts @ self.p / queries, sums)
            parts.append(self._figures(counts / queries, crossfit))
        bounds = {name: np.percentile(np.concatenate([part[name] for part in parts]), [2.5, 97.5]) for name in parts[0]}
        return {name: (float(low), float(high)) for name, (low, high) in bounds.items()}


def ceiling_verdict(
    interval: tuple[float, float], naive: float, gap_closed: float | None, queries: int, k: int, deterministic: bool
) -> tuple[str, str]:
    """Return the verdict's label and its message, from the `interval` of the headroom and the `naive` headroom.

    `gap_closed` is None if no router was given, and NaN if there is no headroom.
    """
    low, high = interval
    if low > ZERO:
        label = "NEAR_CEILING" if gap_closed is not None and gap_closed >= 0.5 else "ROUTER_BOUND"
    else:
        label = "POOL_BOUND" if high <= SMALL_HEADROOM else "INCONCLUSIVE"
    one_sample = k == 1 and not deterministic and label != "POOL_BOUND"
    if queries < FEWEST_QUERIES or one_sample:
        label = "INCONCLUSIVE"
    sentences = [_MEANING[label]]
    if queries < FEWEST_QUERIES:
        sentences.append(f"There are fewer than {FEWEST_QUERIES} queries.")
    if one_sample:
        sentences.append("With one sample, luck looks like headroom. Pass --deterministic if answers never vary.")
    if k < RELIABLE_SAMPLES and not deterministic:
        sentences.append(
            f"There are only K = {k} samples for each query and model. Fewer than {RELIABLE_SAMPLES} are weak evidence."
        )
    if label == "POOL_BOUND" and naive > SMALL_HEADROOM:
        sentences.append(f"The naive headroom is {naive:.3f}, so more samples may change this.")
    if gap_closed is not None and low <= ZERO:
        sentences.append(
            "The interval includes 0, so the share of the headroom that the router gains (gap closed) is unreliable."
        )
    if gap_closed is not None and gap_closed > 1:
        sentences.append("A gap closed above 1 means that the router was scored on other samples or got lucky.")
    return label, " ".join(sentences)
