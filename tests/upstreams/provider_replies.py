"""Errors as providers send them."""

from tests.support.upstreams import Reply


def error(status, message, headers=None, **fields):
    return Reply(status, {"error": {"message": message, **fields}}, headers or {})


_BAD_GEMINI_KEY = {"code": 400, "message": "API key not valid. Please pass a valid API key."}
MODERATION = {
    "OpenRouter": error(403, "Flagged", code=403, metadata={"reasons": ["violence"], "flagged_input": "..."}),
    "OpenRouter, without metadata": error(403, "This model requires moderation. Your input was flagged.", code=403),
    "Azure": error(400, "Filtered", code="content_filter", innererror={"code": "ResponsibleAIPolicyViolation"}),
    "Azure, by its inner error": error(400, "Filtered", inner_error={"code": "ResponsibleAIPolicyViolation"}),
    "OpenAI": error(400, "Rejected", type="invalid_request_error", code="content_policy_violation"),
    "OpenAI's reasoning models": error(400, "Invalid prompt: your prompt was flagged", code="invalid_prompt"),
}
KEY_OR_CREDIT = {
    "401": error(401, "No"),
    "402": error(402, "No"),
    "403": Reply(403, "Forbidden"),
    "Gemini": Reply(400, [{"error": _BAD_GEMINI_KEY}]),
    "Gemini, by its details": error(400, "Ungültig", details=[{"reason": "API_KEY_INVALID"}]),
    "Anthropic's credit": error(400, "Your credit balance is too low to access the Anthropic API."),
    "Anthropic's spend limit": error(400, "You have reached your specified workspace API usage limits."),
    "xAI": Reply(400, {"code": "Client specified an invalid argument", "error": "Incorrect API key provided: ab***"}),
    "OpenAI's quota": error(429, "You exceeded your current quota", code="insufficient_quota"),
}
ABOUT_THE_REQUEST = {
    "too long": error(413, "Input exceeds 8192 tokens"),
    "no tools": Reply(400, {"error": "registry.ollama.ai/library/tiny does not support tools"}),
    "no images": Reply(422, {"detail": [{"msg": "Input should be a valid string"}]}),
    "a quoted key error": error(400, "Invalid value: 'Your credit balance is too low'", {"Retry-After": "30"}),
    "a quoted policy code": error(400, "Unknown field content_filter, moderation", code=None, param="content_filter"),
}
