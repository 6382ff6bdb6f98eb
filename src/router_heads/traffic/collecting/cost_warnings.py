"""Warnings that the cost of calls, as it is booked, may not be what the same requests would cost in production."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from os.path import commonprefix

from router_heads.features.messages import request_text
from router_heads.protocol.prices import Price
from router_heads.storage.lines import Line
from router_heads.storage.text import amount, counted, in_prose
from router_heads.traffic.collecting.answer_log import AnswerLog, Key, tokens_of
from router_heads.traffic.collecting.conversations import Conversation
from router_heads.traffic.collecting.prompts import Prompt, messages_of

MOST_DIFFERENCE = 0.1  # between stated bills and a price, as a share of the lower
_MARGIN = 1.1  # since a share of a request's text is only about that share of its tokens


def price_warnings(model: str, price: Price | None, calls: Collection[Line]) -> list[str]:
    """Return warnings where a model's price does not fit its calls, each of which has the fields of a log's line."""
    if price is None:
        return []
    warnings = []
    costs = [(call["cost"], price.of(tokens_of(call))) for call in calls if call.get("cost_is_billed")]
    billed = sum(bill for bill, at_price in costs if at_price is not None)
    priced = sum(at_price for _, at_price in costs if at_price is not None)
    if abs(billed - priced) > MOST_DIFFERENCE * min(billed, priced):
        warnings.append(
            f"The provider of {model} billed {amount(billed)} for calls that its price puts at {amount(priced)}. The "
            "log records the bills, but --max-cost and --dry-run use the price, so correct the price."
        )
    unbilled = [call for call in calls if not call.get("cost_is_billed")]
    cached = sum(call.get("cached_tokens") or 0 for call in unbilled)
    if cached and price.input and price.cached_input is None:
        warnings.append(
            f"{model} read {cached:,.0f} tokens from its cache, and its price has no `cached_input`, so they are "
            "charged at the full input price. That overstates its cost if they are billed for less; add that price."
        )
    written = sum(call.get("cache_write_tokens") or 0 for call in unbilled)
    if written and price.input and price.cache_write is None:
        warnings.append(
            f"{model} wrote {written:,.0f} tokens to its cache, and its price has no `cache_write`, so they are "
            "charged at the plain input price. That understates its cost if they are billed for more; add that price."
        )
    return warnings


def _request_text(prompt: Prompt, system: str | None) -> str:
    """Return a prompt's tools, system prompt and messages as one text, so that requests' prefixes can be compared."""
    return json.dumps(prompt.input.get("tools")) + (system or "") + request_text(messages_of(prompt.input))


def _shared_starts(texts: Mapping[str, str], conversation_of: Mapping[str, int]) -> dict[str, float]:
    """Return for each prompt the largest share of its text that is also a prefix of another conversation's prompt."""
    shares = dict.fromkeys(texts, 0.0)
    sorted_ids = sorted(texts, key=texts.__getitem__)  # so that the longest common prefixes are between neighbours
    for prompt_ids in (sorted_ids, sorted_ids[::-1]):
        nearest_other = ""
        for previous, prompt_id in pairwise(prompt_ids):
            if conversation_of[previous] != conversation_of[prompt_id]:
                nearest_other = texts[previous]
            prefix = commonprefix([texts[prompt_id], nearest_other])  # noqa: RUF071, since these are no paths
            shares[prompt_id] = max(shares[prompt_id], len(prefix) / len(texts[prompt_id]))
    return shares


def _visible_tokens(line: Line) -> float:
    """Return the tokens of a call that a later turn may repeat, which are all but its reasoning."""
    tokens = tokens_of(line)
    return (tokens.input or 0) + (tokens.output or 0) - (tokens.reasoning or 0)


def borrowed_cache_warnings(
    answer_log: AnswerLog, prompts: Mapping[str, Prompt], conversations: Sequence[Conversation], system: str | None
) -> list[str]:
    """Warn of calls that found their own request in the cache, where another option or sample had put it.

    Such a call read more than its option's earlier turns, or a start that other prompts share, can explain.
    """
    served_names = answer_log.served_names()
    same_requests = defaultdict[tuple[str, str], list[Line]](list)  # the calls of one prompt to one upstream model
    for line in answer_log.lines.values():
        if line.get("input_tokens") or not line.get("error"):  # a refused call warms nothing
            same_requests[line["id"], served_names[line["model"]]].append(line)
    suspects = [
        line
        for lines in same_requests.values()
        if len(lines) > 1
        for line in lines
        if line.get("cached_tokens") and line.get("input_tokens")
    ]
    if not suspects:
        return []
    conversation_of = {
        prompt_id: number for number, conversation in enumerate(conversations) for prompt_id in conversation.turns
    }
    texts = {
        prompt_id: _request_text(prompts[prompt_id], system)
        for prompt_id in dict.fromkeys(prompt_id for prompt_id, _ in same_requests)
    }
    shares = _shared_starts(texts, conversation_of)
    excesses = defaultdict[str, list[float]](list)
    for line in suspects:
        turns = conversations[conversation_of[line["id"]]].turns
        earlier_calls = [
            answer_log.lines.get((prompt_id, line["model"], 0), {}) for prompt_id in turns[: turns.index(line["id"])]
        ]
        # The cache may rightly hold a prefix that is shared with other prompts, or this option's earlier turns.
        explained = max([_MARGIN * shares[line["id"]] * line["input_tokens"], *map(_visible_tokens, earlier_calls)])
        excess = line["cached_tokens"] - explained
        if excess > max(line["input_tokens"] - explained, 0) / 2:  # most of the remaining input was cached too
            excesses[line["model"]].append(excess)
    warnings = []
    for model, tokens in excesses.items():
        same_model_options = [
            other for other, name in served_names.items() if name == served_names[model] and other != model
        ]
        has_samples = any(sample for _, other_model, sample in answer_log.lines if other_model == model)
        sources = in_prose([*same_model_options, *(["its other samples"] if has_samples else [])])
        warnings.append(
            f"In {counted(len(tokens), 'call')}, {model} read about {sum(tokens):,.0f} more tokens from the cache "
            f"than its earlier turns explain. The same requests of {sources} probably filled the cache, so the log "
            "understates its cost. For true costs, collect each option or sample again after the previous one's cache "
            "has expired."
        )
    return warnings


def cold_cache_warnings(answer_log: AnswerLog, resumed: Iterable[tuple[Key, Key]]) -> list[str]:
    """Warn of conversations that were resumed after their cache had expired.

    `resumed` has pairs of keys: a turn that an earlier run answered, and the turn that follows it.
    """
    caching_models = {line["model"] for line in answer_log.answers if line.get("cached_tokens")}
    cold_calls = Counter[str]()
    for earlier_key, key in resumed:
        if answer_log.has_answer(key) and key[1] in caching_models:
            warm_tokens = answer_log.lines[earlier_key].get("input_tokens") or 0
            if (answer_log.lines[key].get("cached_tokens") or 0) < warm_tokens / 2:
                cold_calls[key[1]] += 1
    return [
        f"In {counted(calls, 'call')}, {model} resumed a conversation after its cache had expired. Those calls cost "
        "more than they would have without the pause."
        for model, calls in cold_calls.items()
    ]
