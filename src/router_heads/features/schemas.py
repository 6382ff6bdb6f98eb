"""Checks JSON against a client's schema, within bounds of time and memory, and without fetching anything.

The schema comes from a client and the JSON from a model, so neither is trusted. `jsonschema` never sees the client's
schema, only a copy that holds the keywords which we know to be bounded, with its references already resolved.
"""

import functools
import importlib.util
import json
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from fractions import Fraction
from typing import Any
from urllib.parse import unquote

from router_heads.errors import InputError

MOST_STEPS = 50_000  # for one answer with all its calls; a step takes a few microseconds
MOST_SECONDS = 0.5  # of the thread's CPU time, for work that steps measure badly, such as patterns
MOST_CHARACTERS = 500_000  # of one JSON text, since parsing it holds the GIL
MOST_DIGITS = 100
CHARACTERS_PER_STEP = 100
MOST_PATTERN_SIZE = 500  # characters, with counted repeats written out, as `regex` compiles and caches them
MOST_MATCHED_CHARACTERS = 20_000
MOST_MATCH_SECONDS = 0.05

Schema = dict[str, Any]


def require_validator() -> None:
    """Raise an `InputError` if a library that checks answers is not installed."""
    missing = [name for name in ("jsonschema", "regex") if importlib.util.find_spec(name) is None]
    if missing:
        raise InputError(
            f"Checking for unusable answers needs {' and '.join(missing)}: pip install {' '.join(missing)}"
        )


# Bounds and parsing


class CannotTellError(Exception):
    """The schema is invalid or unsupported, or the check has reached a bound."""


class NotJsonError(Exception):
    """The text is certainly not JSON."""


def _require(condition: object) -> None:
    """Give up on the check, by raising `CannotTellError`, unless the condition holds."""
    if not condition:
        raise CannotTellError


class Budget:
    """The steps and the time that are left for checking one answer."""

    def __init__(self) -> None:
        self._steps = MOST_STEPS
        self._deadline = math.inf
        self._next_clock_check = MOST_STEPS

    def start_clock(self) -> None:
        """Set the deadline, unless it is set already."""
        self._deadline = min(self._deadline, time.thread_time() + MOST_SECONDS)

    def spend(self, steps: int = 1) -> None:
        """Use up some steps. Raise `CannotTellError` once the steps or the time have run out."""
        self._steps -= steps
        _require(self._steps >= 0)
        if self._steps < self._next_clock_check:  # Reading the clock takes as long as a step.
            _require(time.thread_time() < self._deadline)
            self._next_clock_check = self._steps - 10

    def spend_on(self, text: str) -> None:
        """Use up steps in proportion to the length of a text."""
        self.spend(1 + len(text) // CHARACTERS_PER_STEP)


_BUDGET = ContextVar[Budget]("budget")  # `jsonschema` has no way to pass the budget to a keyword's function.


def _refuse_constant(name: str) -> None:
    """Refuse `NaN` and `Infinity`, which Python's parser accepts and JSON does not."""
    raise NotJsonError


def _integer(digits: str) -> int:
    """Return the integer, or give up if it has too many digits."""
    _require(len(digits) <= MOST_DIGITS)
    return int(digits)


def _decimal(digits: str) -> float:
    """Return the number, as an integer if it is whole, so that equal values are written alike."""
    number = float(digits)
    _require(math.isfinite(number))
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant, parse_int=_integer, parse_float=_decimal)


def parsed_json(text: str, budget: Budget) -> Any:
    """Return the value of a JSON text. Raise `NotJsonError` if it is invalid, or `CannotTellError` at a bound."""
    _require(len(text) <= MOST_CHARACTERS)
    budget.spend_on(text)
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError:
        raise NotJsonError from None
    except RecursionError:
        raise CannotTellError from None


def breaks_schema(schema: Any, value: Any, budget: Budget) -> bool:
    """Tell whether a value certainly breaks a client's schema."""
    validator = _blank_validator()
    budget.start_clock()  # only now, so that importing the library does not count
    token = _BUDGET.set(budget)
    try:
        copy = _SchemaCopier(schema, budget).copy(schema)
        return not validator.evolve(schema=copy).is_valid(value)
    except (CannotTellError, RecursionError):
        return False
    finally:
        _BUDGET.reset(token)


# The copy of a schema, in the keywords of draft 2020-12

_TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
_ONE_SCHEMA = ("items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else")
_SCHEMA_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SCHEMAS_BY_NAME = ("properties", "patternProperties", "dependentSchemas")
_LIMITS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_COUNTS = (
    *("minLength", "maxLength", "minItems", "maxItems"),
    *("minProperties", "maxProperties", "minContains", "maxContains"),
)
_UNSUPPORTED = ("unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef")


def _is_finite_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf


def _is_list_of_strings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _in_current_keywords(schema: Schema) -> Schema:
    """Return a schema with the keywords of drafts 4 to 7 replaced by their successors."""
    schema = dict(schema)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.get("additionalItems", True)
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive):
            schema[exclusive] = schema.get(inclusive)
    if isinstance(schema.get("dependencies"), dict):
        needs = schema["dependencies"].items()
        schema["dependentRequired"] = {name: need for name, need in needs if isinstance(need, list)}
        schema["dependentSchemas"] = {name: need for name, need in needs if not isinstance(need, list)}
    return schema


@dataclass(repr=False)  # Error messages print schemas, and references may run in circles.
class _Reference:
    """A resolved `$ref`, which points to the copy of the schema that it names."""

    target: Schema


class _SchemaCopier:
    """Copies the keywords that constrain a value, and checks their form. Checking by the metaschema is far slower."""

    def __init__(self, root: Any, budget: Budget) -> None:
        self._root = root
        self._budget = budget
        self._references: dict[str, _Reference] = {}
        draft = root.get("$schema") if isinstance(root, dict) else None
        # Up to draft 7, the keywords beside a `$ref` are ignored.
        self._references_stand_alone = isinstance(draft, str) and "/draft-0" in draft[:100]

    def copy(self, schema: Any) -> Schema:
        """Return a schema's copy, with only its constraining keywords. Raise `CannotTellError` if it is unsupported."""
        self._budget.spend()
        if isinstance(schema, bool):
            return {} if schema else {"not": {}}
        _require(isinstance(schema, dict))
        self._budget.spend(len(schema))
        self._require_same_base(schema)
        if "$ref" in schema and self._references_stand_alone:
            keywords = {"$ref": schema["$ref"]}
        else:
            keywords = _in_current_keywords(schema)
        copied = {name: self._copy_keyword(name, value) for name, value in keywords.items()}
        copied = {name: value for name, value in copied.items() if value is not None}
        # Gemini lists the values of a number's enum as strings.
        is_numeric = copied.get("type") in (["integer"], ["number"])
        _require(not (is_numeric and _is_list_of_strings(copied.get("enum"))))
        return {"anyOf": [{"type": ["null"]}, copied]} if schema.get("nullable") is True else copied

    def _require_same_base(self, schema: Any) -> None:
        """Give up on a subschema that has an id, since that changes what the references below it mean."""
        has_id = isinstance(schema, dict) and any(isinstance(schema.get(name), str) for name in ("$id", "id"))
        _require(schema is self._root or not has_id)

    def _copy_keyword(self, name: str, value: Any) -> Any:
        """Return what the copy holds for a keyword, or None if it constrains nothing."""
        _require(name not in _UNSUPPORTED)
        if isinstance(value, list | dict):
            self._budget.spend(len(value) // 10)
        if name in _ONE_SCHEMA:
            return self.copy(value)
        if name in _SCHEMA_LISTS:
            _require(isinstance(value, list) and value)
            return [self.copy(schema) for schema in value]
        if name in _SCHEMAS_BY_NAME:
            _require(isinstance(value, dict))
            return {key: self.copy(schema) for key, schema in value.items()}
        if name == "$ref":
            return self._reference(value)
        if name == "type":
            names = [value] if isinstance(value, str) else value
            _require(_is_list_of_strings(names) and names and all(kind.lower() in _TYPES for kind in names))
            return sorted({kind.lower() for kind in names})  # Gemini's are in upper case.
        if name in ("enum", "const"):
            values = value if name == "enum" else [value]
            _require(isinstance(values, list) and values)
            return self._as_json(values)
        return value if self._is_plain_constraint(name, value) else None

    def _is_plain_constraint(self, name: str, value: Any) -> bool:
        """Tell whether a keyword is copied as it is, and refuse it if its value has the wrong form."""
        if name in _LIMITS:
            _require(_is_finite_number(value))
        elif name in _COUNTS:
            _require(_is_finite_number(value) and value >= 0)
        elif name == "multipleOf":
            _require(_is_finite_number(value) and 0 < value < 10**MOST_DIGITS)
        elif name == "required":
            _require(_is_list_of_strings(value))
        elif name == "dependentRequired":
            _require(isinstance(value, dict) and all(map(_is_list_of_strings, self._as_json(value).values())))
        elif name == "pattern":
            _require(isinstance(value, str))
        elif name == "uniqueItems":
            _require(isinstance(value, bool))
        else:
            return False
        return True

    def _as_json(self, value: Any) -> Any:
        """Return a value as it would be parsed from an answer, so that the two can be compared."""
        try:
            return parsed_json(json.dumps(value), self._budget)
        except (NotJsonError, TypeError, ValueError):
            raise CannotTellError from None

    def _reference(self, pointer: Any) -> _Reference:
        """Resolve a JSON pointer into the same schema. No other kind of reference is supported."""
        _require(isinstance(pointer, str) and len(pointer) < 1000 and (pointer == "#" or pointer.startswith("#/")))
        if pointer not in self._references:
            target = self._root
            for part in unquote(pointer).split("/")[1:]:
                self._budget.spend()
                key = part.replace("~1", "/").replace("~0", "~")
                if isinstance(target, list) and key.isdecimal() and int(key) < len(target):
                    target = target[int(key)]
                else:
                    _require(isinstance(target, dict) and key in target)
                    target = target[key]
                self._require_same_base(target)
            # It is recorded before its target is copied, since the target may refer back to it.
            reference = self._references[pointer] = _Reference({})
            reference.target = self.copy(target)
        return self._references[pointer]


# The validator, and the keywords whose versions in `jsonschema` are unbounded or inexact

Errors = Iterator[Any]


@functools.cache
def _blank_validator() -> Any:
    """Return a validator without a schema, which spends from the budget on each schema and keyword that it meets."""
    from jsonschema import Draft202012Validator, ValidationError, validators

    def bounded(keyword: Callable[..., Errors]) -> Callable[..., Errors]:
        """Wrap a keyword's function, so that it spends from the budget and yields at most one, empty, error."""

        def check(validator: Any, value: Any, instance: Any, schema: Schema) -> Errors:
            budget = _BUDGET.get()
            budget.spend(1 + len(value) // 10 if isinstance(value, list | dict) else 1)
            error = next(keyword(validator, value, instance, schema), None)
            if error is not None:
                # A message may quote the whole answer, and `anyOf` would keep one for each of its branches.
                budget.spend_on(getattr(error, "message", ""))
                yield ValidationError("")

        return check

    def keywords_of(schema: Schema) -> Iterable[tuple[str, Any]]:
        if budget := _BUDGET.get(None):
            budget.spend()
        return schema.items()

    keywords = {
        **Draft202012Validator.VALIDATORS,
        "$ref": _follow_reference,
        "additionalProperties": _additional_properties,
        "const": Draft202012Validator.VALIDATORS["enum"],  # The copy holds it as a list of one.
        "multipleOf": _multiple_of,
        "oneOf": _one_of,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "uniqueItems": _unique_items,
    }
    bounded_keywords = {name: bounded(keyword) for name, keyword in keywords.items()}
    return validators.create({}, bounded_keywords, applicable_validators=keywords_of)({})


def _follow_reference(validator: Any, reference: _Reference, instance: Any, schema: Schema) -> Errors:
    """Check the instance against the schema that a `$ref` points to."""
    yield from validator.descend(instance, reference.target)


def _one_of(validator: Any, branches: list[Schema], instance: Any, schema: Schema) -> Errors:
    """Fail if no branch fits. Give up if several do, since they may differ in a `format`, which we do not check."""
    fitting = sum(validator.evolve(schema=branch).is_valid(instance) for branch in branches)
    _require(fitting <= 1)
    if not fitting:
        yield "no branch fits"


def _multiple_of(validator: Any, divisor: float, instance: Any, schema: Schema) -> Errors:
    """Fail if a number is not a multiple of the divisor, and give up if rounding may explain that.

    The numbers are divided as they are written, since in floats 0.07 is not a multiple of 0.01.
    """
    if _is_finite_number(instance):
        quotient = Fraction(str(instance)) / Fraction(str(divisor))
        remainder = abs(quotient - round(quotient))
        if remainder:
            may_be_rounding = isinstance(instance, float) and remainder * 10**12 < abs(quotient)
            _require(not may_be_rounding)
            yield "not a multiple"


def _unique_items(validator: Any, is_unique: bool, instance: Any, schema: Schema) -> Errors:
    """Fail if a list that must have unique items repeats one. Items are compared as JSON texts, in linear time."""
    if is_unique and isinstance(instance, list):
        texts = set()
        for item in instance:
            text = json.dumps(item, sort_keys=True)
            _BUDGET.get().spend_on(text)
            texts.add(text)
        if len(texts) < len(instance):
            yield "an item is repeated"


def _pattern(validator: Any, pattern: str, instance: Any, schema: Schema) -> Errors:
    """Fail if a string does not match the pattern."""
    if isinstance(instance, str) and not _matches(pattern, instance):
        yield "no match"


def _pattern_properties(validator: Any, by_pattern: Schema, instance: Any, schema: Schema) -> Errors:
    """Check each property against the schema of every pattern that its name matches."""
    if isinstance(instance, dict):
        for pattern, value_schema in by_pattern.items():
            for name, value in instance.items():
                if _matches(pattern, name):
                    yield from validator.descend(value, value_schema)


def _additional_properties(validator: Any, value_schema: Schema, instance: Any, schema: Schema) -> Errors:
    """Check each property that neither `properties` nor `patternProperties` covers against `value_schema`."""
    if isinstance(instance, dict):
        _BUDGET.get().spend(len(instance) // 10)
        patterns = schema.get("patternProperties", ())
        for name, value in instance.items():
            if name not in schema.get("properties", ()) and not any(_matches(pattern, name) for pattern in patterns):
                yield from validator.descend(value, value_schema)


# Patterns. Only syntax that means the same in JavaScript and in `regex` is supported.

_ESCAPE = r"\\(?:[dDwWsSbBnrtfv]|[pP]\{[\w=]+\}|x[0-9a-fA-F]{2}|u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|[^a-zA-Z0-9])"
_PATTERN_PART = re.compile(
    rf"""
    (?P<opening> \( (?: \?: | \?<?[=!] | \?P?<\w+> | (?![?*]) ) )
    | (?P<closing> \) )
    | (?P<repeat> \+ | \{{ (?P<least>[0-9]{{1,6}}) (?:,[0-9]*)? \}} )
    | \[ \^?+ (?: {_ESCAPE} | \[(?!:) | [^\[\]\\] )++ \]
    | {_ESCAPE}
    | [^\\\[{{(]
    """,
    re.VERBOSE,
)


@functools.lru_cache(maxsize=256)
def _compiled_size(pattern: str) -> int:
    """Return about how large a pattern is once its least repeats are written out, and refuse one that is too large.

    Unsupported syntax is refused too. This check is needed since the timeout of `regex` does not cover compiling.
    """
    group_sizes = [0]  # of the groups that are open, from the outermost
    last_size = 0  # of what a repeat would apply to
    position = 0
    while position < len(pattern):
        part = _PATTERN_PART.match(pattern, position)
        if part is None:
            raise CannotTellError
        position = part.end()
        if part["opening"]:
            group_sizes.append(1)
            continue
        if part["closing"]:
            _require(len(group_sizes) > 1)
            last_size = group_sizes.pop()
        elif part["repeat"]:
            group_sizes[-1] -= last_size
            last_size *= 1 + int(part["least"] or 1)
        else:
            last_size = 1 + len(part[0]) // 10
        group_sizes[-1] += last_size
        _require(sum(group_sizes) <= MOST_PATTERN_SIZE)
    return sum(group_sizes)


def _matches(pattern: str, text: str) -> bool:
    """Tell whether a pattern matches anywhere in a text. Give up if either is too large, or the match is in doubt."""
    import regex

    _require(len(pattern) <= MOST_PATTERN_SIZE and len(text) <= MOST_MATCHED_CHARACTERS)
    # `\w` and `\d` are ASCII to JavaScript and Unicode to pydantic, so both readings must agree.
    alphabets = [regex.UNICODE] if text.isascii() else [regex.UNICODE, regex.ASCII]
    verdicts = set()
    for alphabet in alphabets:
        _BUDGET.get().spend(3 + _compiled_size(pattern) // CHARACTERS_PER_STEP)
        try:
            compiled = regex.compile(pattern, regex.VERSION0 | alphabet)
            verdicts.add(compiled.search(text, concurrent=True, timeout=MOST_MATCH_SECONDS) is not None)
        except (regex.error, TimeoutError, MemoryError, OverflowError, ValueError):
            raise CannotTellError from None
    _require(len(verdicts) == 1)
    return verdicts.pop()
