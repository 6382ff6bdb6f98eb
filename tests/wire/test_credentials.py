import copy
import json

import pytest

from router_heads.wire.credentials import without_credentials

SECRET = "hunter2"
LOGIN = {"type": "object", "properties": {"password": {"type": "string"}, "token": {"default": "https://a@b/?key=1"}}}


@pytest.mark.parametrize(
    "name",
    [
        *("api_key", "apiKey", "X-API-KEY", "authorization", "authorization_token", "accessToken", "refresh_tokens"),
        *("aws_access_key_id", "aws_secret_access_key", "aws_session_token", "vertex_credentials", "azure_ad_token"),
        *("client_secret", "azure_password", "Ocp-Apim-Subscription-Key", "connectionString", "cookie", "key"),
        *("headers", "extra_headers", "openai_key", "api_key_2", "secret_value"),
    ],
)
def test_a_credential_is_removed_at_any_depth(name):
    request = {name: SECRET, "metadata": {name: SECRET}, "extra_body": {"list": [{name: {"inner": SECRET}}]}}
    assert without_credentials(request) == {"metadata": {}, "extra_body": {"list": [{}]}}


@pytest.mark.parametrize(
    "request_fields",
    [
        {"tools": [{"type": "mcp", "server_label": "a", "headers": {"X-Custom": SECRET}}]},
        {"mcp_servers": [{"type": "url", "url": f"https://me:a@{SECRET}@example.com/sse"}]},
        {"data_sources": [{"type": "azure_search", "parameters": {"authentication": {"encoded": SECRET}}}]},
        {"dataSources": [{"parameters": {"indexName": "a", "embeddingKey": SECRET}}]},
        {"metadata": {"settings": json.dumps({"password": SECRET})}},
        {"metadata": {"schema": {"properties": {"password": SECRET}}}},
        {"metadata": {"key": SECRET, "value": "a"}},
        {"metadata": {"note": f"sent with Bearer {SECRET * 3}", "other": f"sk-proj-{SECRET * 3}"}},
        {"extra_body": {"parameters": {"items": [], "api_key": SECRET}}},
        {"tools": [{"type": "mcp", "server_url": f"https://example.com/mcp?k={SECRET}#{SECRET}"}]},
        {"mcp_servers": [{"type": "url", "name": "a", "url": f"https://example.com/mcp?k={SECRET}"}]},
        {"environment": [{"name": "GITHUB_TOKEN", "value": SECRET}]},
        {"api_base": f"https://example.com/v1?X-Amz-Signature={SECRET}&sig={SECRET}#access%5Ftoken={SECRET}"},
    ],
)
def test_no_credential_is_left_and_the_request_is_not_changed(request_fields):
    before = copy.deepcopy(request_fields)
    assert SECRET not in json.dumps(without_credentials(request_fields))
    assert request_fields == before


@pytest.mark.parametrize(
    ("query", "kept"),
    [
        (f"?profile=a%20b&apiKey={SECRET}&v=2", "?profile=a%20b&v=2"),
        (f"?key={SECRET}&sig={SECRET}&v=2", "?v=2"),
        (f"?v=2&key={SECRET}#top", "?v=2#top"),
        (f"?key={SECRET}", ""),
    ],
)
def test_a_url_keeps_all_but_its_credentials(query, kept):
    request = {"api_base": f"https://me:{SECRET}@example.com:8443/v1{query}"}
    assert without_credentials(request) == {"api_base": f"https://example.com:8443/v1{kept}"}


def test_nothing_takes_the_place_of_a_credential():
    key = f"sk-proj-{SECRET * 3}"
    request = {"session_token": 123456, "a": key, "b": [key, ""], "c": f"use {key}"}
    assert without_credentials(request) == {"b": [""], "c": "use "}


def test_a_request_without_credentials_stays_as_it_is():
    request = {
        "max_tokens": 5,
        "stop_token_ids": [2],
        "suppress_tokens": [3, 4],
        "pad_token": "<pad>",
        "maxOutputTokens": "5",
        "thinking": {"type": "enabled", "budget_tokens": 1024},
        "prompt_cache_key": "thread-1",
        "logit_bias": {"50256": -100, "token": 1},
        "stop": ["?key=1"],
        "user": "me@example.com",
        "metadata": {
            "author": "me",
            "issue_key": "A-1",
            "settings": '{ "a": 1 }',
            "task": "ask-the-user-for-a-long-name",
        },
        "response_format": {"type": "json_schema", "json_schema": {"name": "login", "schema": LOGIN}},
        "functions": [{"name": "login", "parameters": LOGIN}],
        "tools": [
            {"type": "function", "function": {"name": "login", "parameters": LOGIN}},
            {"type": "function", "name": "login", "parameters": LOGIN},
            {"name": "login", "input_schema": LOGIN},
            {"type": "file_search", "filters": {"type": "eq", "key": "document_key", "value": "north"}},
        ],
        "extra_body": {"guided_json": json.dumps(LOGIN), "skip_special_tokens": True, "eos_token": "</s>"},
        "api_key": None,
    }
    assert without_credentials(request) == request


def test_the_tools_formats_and_limits_of_responses_and_messages_stay():
    described = {"name": "login", "description": "Opens https://example.com/?token=TOKEN."}
    schema = {"type": "object", "additionalProperties": False, "x-auth": "none"}
    function = {"type": "function", **described, "parameters": schema}
    request = {
        "tools": [
            function,
            {"type": "namespace", "name": "shop", "tools": [function]},
            {"type": "custom", **described, "format": {"type": "grammar", "definition": "start: /a?key=b/"}},
            {**described, "input_schema": schema, "input_examples": [{"password": "example"}]},
        ],
        "text": {"format": {"type": "json_schema", **described, "schema": schema}},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": LOGIN}},
        "max_output_tokens": 5,
        "stop_sequences": ["?key=1"],
        "include": ["reasoning.encrypted_content"],
        "context_management": {"edits": [{"trigger": {"type": "input_tokens", "value": 9}}]},
    }
    assert without_credentials(request) == request
    assert without_credentials({"tools": [function | {"api_key": SECRET}]}) == {"tools": [function]}


def test_what_lies_too_deep_to_read_is_removed():
    value = {"password": SECRET}
    for _ in range(5000):
        value = {"inner": [value]}
    assert SECRET not in json.dumps(without_credentials(value))
