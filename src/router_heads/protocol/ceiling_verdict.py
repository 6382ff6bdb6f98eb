"""What the headroom's interval says about routing."""

ZERO = 1e-9
SMALL_HEADROOM = 0.02
FEWEST_QUERIES = 30
RELIABLE_SAMPLES = 5

_MEANING = {
    "POOL_BOUND": "No router can gain much over the best single model. Change the models, not the router.",
    "ROUTER_BOUND": "There is real headroom over the best single model, and a better router can gain it.",
    "NEAR_CEILING": "There is real headroom, and the router has at least half of it. More needs a better pool.",
    "INCONCLUSIVE": "These data do not show whether routing can help.",
}


def verdict(
    interval: tuple[float, float], naive: float, gap_closed: float | None, queries: int, k: int, deterministic: bool
) -> tuple[str, str]:
    """The label and its message. `gap_closed` is None with no router, and NaN with no headroom."""
    low, high = interval
    if low > ZERO:
        label = "NEAR_CEILING" if gap_closed is not None and gap_closed >= 0.5 else "ROUTER_BOUND"
    else:
        label = "POOL_BOUND" if high <= SMALL_HEADROOM else "INCONCLUSIVE"
    one_sample = k == 1 and not deterministic and label != "POOL_BOUND"
    if queries < FEWEST_QUERIES or one_sample:
        label = "INCONCLUSIVE"
    additions = {
        f"There are fewer than {FEWEST_QUERIES} queries.": queries < FEWEST_QUERIES,
        "With one sample, luck looks like headroom. Pass --deterministic if answers never vary.": one_sample,
        f"K = {k} is below {RELIABLE_SAMPLES}, which is weak evidence.": k < RELIABLE_SAMPLES and not deterministic,
        f"The naive headroom is {naive:.3f}, so more samples may change this.": label == "POOL_BOUND"
        and naive > SMALL_HEADROOM,
        "The interval includes 0, so the gap closed is unreliable.": gap_closed is not None and low <= ZERO,
        "A gap closed above 1 means that the router was scored on other samples or got lucky.": (gap_closed or 0) > 1,
    }
    return label, " ".join([_MEANING[label], *(words for words, applies in additions.items() if applies)])
