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


def ceiling_verdict(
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
    sentences = [_MEANING[label]]
    if queries < FEWEST_QUERIES:
        sentences.append(f"There are fewer than {FEWEST_QUERIES} queries.")
    if one_sample:
        sentences.append("With one sample, luck looks like headroom. Pass --deterministic if answers never vary.")
    if k < RELIABLE_SAMPLES and not deterministic:
        sentences.append(f"K = {k} is below {RELIABLE_SAMPLES}, which is weak evidence.")
    if label == "POOL_BOUND" and naive > SMALL_HEADROOM:
        sentences.append(f"The naive headroom is {naive:.3f}, so more samples may change this.")
    if gap_closed is not None and low <= ZERO:
        sentences.append("The interval includes 0, so the gap closed is unreliable.")
    if gap_closed is not None and gap_closed > 1:
        sentences.append("A gap closed above 1 means that the router was scored on other samples or got lucky.")
    return label, " ".join(sentences)
