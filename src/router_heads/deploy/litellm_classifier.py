"""A router as the custom classifier of LiteLLM's complexity router. It needs no import of LiteLLM."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from router_heads.deploy.chat_router import ChatRouter
from router_heads.deploy.router import Router, loaded
from router_heads.errors import InputError, listing, unknown


class LiteLLMClassifier:
    """Names the tier of the model that the router picks. LiteLLM makes one call, so no cascade can be used.

    Args:
        router: A loaded router, or its folder.
        tiers: LiteLLM's tier for each model. A pair's models may be called `small` and `large`. By default each tier
            has its model's name.
    """

    def __init__(self, router: Router | str | Path, tiers: Mapping[str, str] | None = None) -> None:
        chat = ChatRouter(loaded(router))
        self._router = chat
        if chat.answer_parts:
            raise InputError(
                f"This router reads the answer of {listing(chat.answer_parts)}, and LiteLLM picks a model before any "
                "call. Find a one-call plan with `auto --direct`, or put `router-heads serve` behind LiteLLM."
            )
        self._tiers = {} if tiers else {model: model for model in chat.models}
        for name, tier in (tiers or {}).items():
            if name not in chat.mean_costs and name not in chat.roles:
                raise unknown("model", name, chat.mean_costs)
            self._tiers[name if name in chat.mean_costs else chat.roles[name]] = tier
        lacking = [model for model in chat.models if model not in self._tiers]
        if lacking:
            raise InputError(f"The router may pick {listing(lacking)}, for which tiers= has no tier.")

    async def classify(self, context: Any) -> str:
        """Return the tier for a request. Its category, if the router reads one, is `metadata["category"]`."""
        walk = self._router.walk(context.structured_messages, str(context.metadata.get("category") or ""))
        step = await asyncio.to_thread(next, walk)
        return self._tiers[step.model]
