"""Calls to models behind OpenAI-compatible servers."""
