"""The provider that a log names for a model. Only with one can the catalogue's price be the model's."""

import re
from urllib.parse import urlsplit

from router_heads.data.importing.models import ModelLog, detail_column, model_spellings
from router_heads.data.importing.tables.cells import name_key
from router_heads.data.importing.tables.table import Table
from router_heads.protocol.price_catalogue import provider_at, provider_called

LITELLM_PROVIDERS = ("custom_llm_provider", "litellm_provider")
# Before a model's name these say who made it, as on Hugging Face. `openai/` also stands for any compatible server.
_MAKERS = {
    "openai",
    "google",
    "meta",
    "cerebras",
    "minimax",
    "moonshotai",
    "zai",
    "zhipuai",
    "x_ai",
    "arcee",
    "baseten",
}


def _only_text(model: ModelLog, table: Table, *names: str) -> str | None:
    """Return the text that all the model's rows share in the first of these columns that has any text.

    Return "" if the rows differ there, and None if no such column has text.
    """
    for name in names:
        column = detail_column(model, name, name)
        texts = set(table.texts(column)) - {""} if column else set()
        if texts:
            return str(texts.pop()) if len(texts) == 1 else ""
    return None


def provider_and_name(model: ModelLog, table: Table) -> tuple[str | None, str]:
    """Return the provider that the log names for a model, or None, and what that provider calls the model.

    The server's URL decides first, then a column of providers, then LiteLLM's column, and last the prefix of the
    model's name.
    """
    name = model_spellings(model)[-1] if model.is_wide else model.name
    prefixed = re.fullmatch(r"([^/:]+)[/:](?:chat:|messages:|responses:)?(.+)", name)
    prefix, bare_name = prefixed.groups() if prefixed else ("", name)

    url = _only_text(model, table, "api_base", "base_url")
    stated = _only_text(model, table, "provider")
    stated_by_litellm = _only_text(model, table, *LITELLM_PROVIDERS)
    if url is not None:
        try:
            provider = provider_at(urlsplit(url).hostname or "")
        except ValueError:
            provider = None
    elif stated is not None:
        provider = provider_called(stated)
    elif stated_by_litellm is not None:
        provider = None if stated_by_litellm == "openai" else provider_called(stated_by_litellm)
    else:
        provider = None if name_key(prefix) in _MAKERS else provider_called(prefix)
    return provider, bare_name if provider == provider_called(prefix) else name
