import contextlib
import json
import random
import sys
from typing import Literal

import jsonschema
import pydantic
import pytest

from router_heads.errors import InputError
from router_heads.features.schemas import require_validator
from router_heads.features.usability import (
    BROKEN_SCHEMA,
    INVALID_ARGUMENTS,
    INVALID_JSON,
    UNKNOWN_TOOL,
    why_logged_answer_is_unusable,
    why_unusable,
)
from router_heads.wire.chat import Demands, ToolCall, message_text
from tests.support.upstreams import StandIn

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = Demands(None, {"weather": CITY, "now": {}, "shell": None})
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
CATASTROPHIC = "^(a|aa)+$"
NEAR_MISS = "a" * 80 + "!"


def judged(schema, value):
    return why_unusable(Demands(schema, {}), json.dumps(value), [])


@pytest.mark.parametrize("text", ["", "Sure!", '{"a": 1', "```json\n{}\n```", "{} {}", "NaN", "[-Infinity]"])
def test_text_that_is_no_json_is_unusable_only_where_json_was_asked_for(text):
    assert why_unusable(Demands({}, {}), text, []) == INVALID_JSON
    assert why_unusable(Demands(None, {}), text, []) is None


def test_a_refusal_or_a_tool_call_need_not_be_the_json():
    demands = Demands(CITY, {"now": {}})
    assert why_unusable(demands, None, []) is None
    assert why_unusable(demands, "Let me look.", [ToolCall("now", "{}")]) is None
    assert why_logged_answer_is_unusable(demands, "") is None
    assert why_logged_answer_is_unusable(demands, "Let me look.\nnow({})") is None
    assert why_logged_answer_is_unusable(demands, "Let me look (again)") == INVALID_JSON
    assert why_logged_answer_is_unusable(demands, "{}") == BROKEN_SCHEMA


def test_no_tool_is_unknown_where_none_was_offered():
    assert why_unusable(Demands(None, {}), "", [ToolCall("search", "{")]) is None


@pytest.mark.parametrize("content", [None, "Let me look."])
@pytest.mark.parametrize(
    ("name", "arguments", "reason"),
    [
        ("weather", '{"city": "Oslo (Norway)"}', None),
        ("weather", '{\n  "city": "Oslo"\n}', None),
        ("weather", {"city": "Oslo"}, None),
        ("weather", {"city": 1}, INVALID_ARGUMENTS),
        ("weather", '{"city":\n"Os', INVALID_ARGUMENTS),
        ("now", '{"at": NaN}', INVALID_ARGUMENTS),
        ("now", "", None),
        ("now", None, None),
        ("shell", 'python\nforecast({"city": 1})', None),
        ("forecast", '{"city": "Oslo"}', UNKNOWN_TOOL),
    ],
)
def test_a_call_is_judged_alike_live_and_in_a_log(content, name, arguments, reason):
    calls = [ToolCall("now", "{}"), ToolCall(name, arguments)]
    for made in (calls, calls[1:], calls[::-1]):
        assert why_unusable(TOOLS, content or "", made) == reason
        logged = message_text({"content": content, "tool_calls": [{"function": call._asdict()} for call in made]})
        assert why_logged_answer_is_unusable(TOOLS, logged) == reason


@pytest.mark.parametrize(("name", "arguments"), [("weather", ""), ("now", "[]"), ("now", "Oslo")])
def test_arguments_must_be_an_object_with_what_is_required(name, arguments):
    assert why_unusable(TOOLS, "", [ToolCall(name, arguments)]) == INVALID_ARGUMENTS
    assert why_logged_answer_is_unusable(TOOLS, f"\n{name}({arguments})") == INVALID_ARGUMENTS


@pytest.mark.parametrize(
    "answer",
    [
        "f(x)",
        "Try this.\nprint(x)",
        "Try this.\nmain()",
        'Try this.\nprint({"a": 1})',
        'Try this.\nconsole.log({"a": 1})',
        'import app\nrun({"a": 1})',
        "I would call it so.\nweather(city)",
        '```python\nweather({"city": 1})\n```',
        '```python\nweather({"city": 1})',
        'weather({"city": "Oslo"}) is what I ran (twice)',
    ],
)
def test_prose_and_code_are_not_taken_for_calls(answer):
    assert why_logged_answer_is_unusable(TOOLS, answer) is None


class Step(pydantic.BaseModel, extra="forbid"):
    kind: Literal["read", "write"]
    code: str | None = pydantic.Field(pattern=r"^[A-Z]{2}-\d+$")
    span: tuple[int, int]
    then: list["Step"] = []


@pytest.mark.parametrize(
    "change",
    [{}, {"code": None}, {"code": "ab"}, {"kind": "run"}, {"span": [1]}, {"span": [1, "2"]}, {"other": 1}],
)
def test_a_schema_of_pydantic_is_judged_as_pydantic_does(change):
    step = {"kind": "read", "code": "AB-1", "span": [1, 2]}
    answer = step | {"then": [step | change]}
    expected = BROKEN_SCHEMA
    with contextlib.suppress(pydantic.ValidationError):
        Step.model_validate_json(json.dumps(answer), strict=True)
        expected = None
    assert judged(Step.model_json_schema(), answer) == expected


@pytest.mark.parametrize(
    ("schema", "fitting", "broken"),
    [
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"type": "ARRAY", "items": {"type": "INTEGER"}}, [1, 2.0], [1.5]),
        ({"$schema": DRAFT_7, "items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"$schema": DRAFT_7, "$ref": "#/definitions/a", "maximum": 1, "definitions": {"a": {"minimum": 0}}}, 2, -1),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
        ({"multipleOf": 0.01}, 0.07, 0.075),
        ({"multipleOf": 0.1}, 0.1 + 0.2, 0.35),
        ({"pattern": r"^\w+$"}, "né", "n é"),
        ({"pattern": r"^\p{L}+$"}, "é", "1"),
        ({"pattern": r"^(?:[0-9a-f]{2}:){5}[0-9a-f]{2}$"}, "00:11:22:33:44:ff", "00:11"),
        ({"oneOf": [{"type": "string", "format": "date"}, {"type": "string", "format": "time"}]}, "2020-01-01", 1),
        ({"uniqueItems": True}, [1, True], [{"a": 1, "b": 2}, {"b": 2, "a": 1.0}]),
        ({"properties": {"id": {"const": None}, "pattern": {}}}, {"id": None, "pattern": 1}, {"id": 1}),
        ({"items": CITY}, [{"city": "Oslo"}] * 2000, [{"city": "Oslo"}] * 2000 + [{}]),
    ],
)
def test_dialects_and_corners_are_judged_rightly(schema, fitting, broken):
    assert judged(schema, fitting) is None
    assert judged(schema, broken) == BROKEN_SCHEMA


def random_value(rng, depth=2):
    values = [None, True, 0, 1, 2.5, 4, "", "a", "ab"]
    if depth:
        values.append([random_value(rng, depth - 1) for _ in range(rng.randrange(3))])
        values.append({name: random_value(rng, depth - 1) for name in rng.sample(["a", "b", "ab"], 2)})
    return rng.choice(values + values[-2:] * 2)


def random_schema(rng, depth=3):
    if not depth:
        return rng.choice([True, False, {"type": "string"}, {"type": "integer"}])
    first, second = random_schema(rng, depth - 1), random_schema(rng, depth - 1)
    choices = [
        *({name: first} for name in ("items", "contains", "not", "propertyNames", "additionalProperties")),
        *({name: [first, second]} for name in ("anyOf", "allOf", "prefixItems")),
        *({name: {"a": first}} for name in ("properties", "patternProperties", "dependentSchemas")),
        *({name: 2} for name in ("minimum", "multipleOf", "minLength", "minItems", "minContains")),
        *({"if": first, "else": second}, {"items": {"$ref": "#"}}, {"required": ["a"]}, {"pattern": "b$"}),
        *({"const": random_value(rng)}, {"uniqueItems": True}, {"type": ["object", "array"]}),
    ]
    return rng.choice(choices) | rng.choice(choices) | rng.choice(choices)


def test_random_schemas_are_judged_as_by_the_unbounded_library():
    rng = random.Random(0)
    for _ in range(1000):
        schema, value = random_schema(rng), random_value(rng)
        expected = None if jsonschema.Draft202012Validator(schema).is_valid(value) else BROKEN_SCHEMA
        assert judged(schema, value) == expected, (schema, value)


@pytest.mark.parametrize(
    "schema",
    [
        *("string", [], {"type": "str"}, {"type": []}, {"enum": "a"}, {"enum": []}, {"anyOf": []}),
        *({"type": "string", "required": True}, {"minimum": "5"}, {"multipleOf": 0}, {"not": None}),
        *({"$ref": "#/missing"}, {"$ref": "#"}, {"type": "INTEGER", "enum": ["1"]}),
        {"allOf": [{"$id": "inner", "$ref": "#/$defs/a", "$defs": {"a": True}}], "$defs": {"a": False}},
    ],
)
def test_an_invalid_or_unsupported_schema_condemns_nothing(schema):
    assert judged(schema, 1) is None


def test_nothing_is_fetched(tmp_path):
    path = tmp_path / "schema.json"
    path.write_text('{"type": "string"}')
    with contextlib.closing(StandIn()) as server:
        for address in (f"{server.url}/schema.json", path.as_uri()):
            for keyword in ("$ref", "$dynamicRef", "$schema", "$id"):
                assert judged({keyword: address}, 1) is None
                assert judged({"items": {keyword: address}}, [1]) is None
            assert judged({"$id": address, "$ref": "schema.json"}, 1) is None
        assert server.seen == []


def doubling(levels):
    """Return a schema that tries 2 ** levels branches, none of which fits."""
    definitions = {str(level): {"anyOf": [{"$ref": f"#/$defs/{level + 1}"}] * 2} for level in range(levels)}
    return {"$ref": "#/$defs/0", "$defs": definitions | {str(levels): {"type": "null"}}}


def nested(levels):
    schema = False
    for _ in range(levels):
        schema = {"allOf": [schema]}
    return schema


BEYOND_THE_BOUNDS = {  # Each value breaks its schema, so only a bound makes the verdict None.
    "pattern": ({"pattern": CATASTROPHIC}, NEAR_MISS),
    "pattern of names": ({"propertyNames": {"pattern": CATASTROPHIC}}, {NEAR_MISS: 1}),
    "additional": ({"additionalProperties": False, "patternProperties": {CATASTROPHIC: {}}}, {NEAR_MISS: 1}),
    "by pattern": ({"patternProperties": {CATASTROPHIC: {}}, "required": ["b"]}, {NEAR_MISS: 1}),
    "unevaluated": ({"unevaluatedProperties": False, "patternProperties": {CATASTROPHIC: {}}}, {NEAR_MISS: 1}),
    "inner draft": ({"items": {"$schema": DRAFT_7, "pattern": CATASTROPHIC}}, [NEAR_MISS]),
    "counted repeats": ({"pattern": "((a{1000}){1000}){1000}"}, "b"),
    "nested repeats": ({"pattern": "(" * 40 + "a" + ")+" * 40}, "b"),
    "recursive pattern": ({"pattern": "(?R)a"}, "b"),
    "doubling": (doubling(40), 1),
    "doubling on a long answer": (doubling(40), [[]] * 100_000),
    "long array": ({"items": True, "maxItems": 1}, [0] * 100_000),
    "unique": ({"uniqueItems": True}, [[number] for number in range(50_000)] + [[0]]),
    "enum": ({"items": {"enum": list(range(30_000))}}, [29_999] * 1000 + [-1]),
    "huge number": ({"multipleOf": 0.3}, 10**4000),
    "deep schema": (nested(5000), 1),
}


@pytest.mark.parametrize("case", BEYOND_THE_BOUNDS)
def test_a_check_that_reaches_a_bound_condemns_nothing(case):
    assert judged(*BEYOND_THE_BOUNDS[case]) is None


@pytest.mark.parametrize("text", ["[" * 100_000 + "]" * 100_000, "1" * 5000, "1e999"], ids=["deep", "long", "large"])
def test_json_that_python_cannot_hold_is_not_called_invalid(text):
    assert why_unusable(Demands({}, {}), text, []) is None


def test_a_missing_library_is_named(monkeypatch):
    require_validator()
    monkeypatch.setitem(sys.modules, "regex", None)
    with pytest.raises(InputError, match="pip install regex"):
        require_validator()
