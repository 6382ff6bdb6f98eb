"""What a report says of conversations, caches and unusable answers."""

import numpy as np

from router_heads.data.manifest import CACHE_SAVING, UNUSABLE
from router_heads.data.pool import Pool
from router_heads.plans.results import PlanResults
from router_heads.plans.rows import model_columns
from router_heads.storage.text import percent
from router_heads.wire.conversation import EACH_REQUEST, FIRST_REQUEST


def _conversation_notes(pool: Pool, results: PlanResults) -> list[str]:
    """Return the notes on when the plan decides in a conversation, and on what the figures for turns measure."""
    turns = results.rows.turns
    rule = pool.about.form.conversation_rule
    if not turns.exist:
        is_noted = rule == FIRST_REQUEST and len(results.active.shares) > 1
        note = "In a conversation or an agent's run, the server decides once, at the first request."
        return [note] if is_noted else []
    when = "for each request outside a tool loop" if rule == EACH_REQUEST else "once for each conversation"
    notes = [
        f"The test rows are turns of {len(set(turns.conversations)):,} conversations, and the plan decides {when}. An "
        "input in these figures is one turn.",
        "Each turn was answered with the history that was logged. So the figures measure the next step, and not where "
        "an agent would have ended up with another model. To measure that, use a log of whole runs.",
    ]
    replayed = results.active_replay
    if replayed.lost_caches.any():
        share = replayed.lost_caches.sum() / replayed.costs.sum()
        notes.append(
            "The plan's cost includes the prompt caches that are lost when it changes model. They make up "
            f"{percent(share)} of that cost."
        )
    return notes


def _unusable_notes(results: PlanResults) -> list[str]:
    """Return a note on the plan's unusable answers on test, if there are any or they are escalated."""
    choice = results.choice
    paths = results.active_replay.paths
    rows = results.rows.of_models(paths.models)
    is_not_reference = np.array(paths.models)[paths.answered_by] != choice.reference
    share = float((rows.unusable[np.arange(len(rows)), paths.answered_by] & is_not_reference).mean())
    if choice.settings.escalate_unusable:
        return [
            f"An unusable answer is escalated to {choice.reference}, which on test applies to {share:.1%} of the "
            "plan's answers. Every model's figures include these escalations. A stream that has begun cannot be "
            "escalated, so if clients stream from a one-call plan, use the figures without --escalate-unusable."
        ]
    if not share:
        return []
    return [
        f"On test, {share:.1%} of the plan's answers break their JSON schema or call a tool wrongly. "
        f"--escalate-unusable sends those to {choice.reference}."
    ]


def traffic_notes(pool: Pool, results: PlanResults) -> list[str]:
    """Return the report's notes on conversations and on unusable answers."""
    return _conversation_notes(pool, results) + _unusable_notes(results)


def _changes_model(results: PlanResults) -> bool:
    """Tell whether the plan gives turns of one conversation on test to different models."""
    conversations = results.rows.turns.conversations
    answered_by = results.active_replay.paths.answered_by
    return len(set(zip(conversations, answered_by, strict=True))) > len(set(conversations))


def traffic_warnings(pool: Pool, results: PlanResults) -> list[str]:
    """Return warnings about costs that the figures cannot count, since the log lacks them."""
    warnings = []
    indexes = [pool.model_names.index(model) for model in results.active.shares]
    savings = model_columns(pool, results.split, CACHE_SAVING, np.nan)[:, indexes]
    if _changes_model(results) and np.isnan(savings).all(axis=0).any():
        warnings.append(
            "The plan changes model within conversations, and the log does not say what losing the prompt cache "
            "costs. If your provider caches prompts, the saving will be smaller. A plan that decides once for each "
            "conversation keeps the cache."
        )
    unchecked = [index for index in indexes if f"{UNUSABLE}_{index}" not in pool.columns]
    if results.choice.settings.escalate_unusable and unchecked:
        warnings.append(
            "The log lacks the answers, or the requests' `tools` and `response_format`, so the figures do not count "
            "what escalating unusable answers costs."
        )
    return warnings
