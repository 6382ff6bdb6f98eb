"""The unit that follows a number, under one symbol for all its spellings."""

import re
from typing import NamedTuple

from router_heads.features.answers.spelling import by_spelling

PERCENT = "%"
_SMALL_PREFIXES = {"": "", "n": "nano", "μ": "micro", "m": "milli", "c": "centi", "k": "kilo"}
_PREFIXES = _SMALL_PREFIXES | {"M": "mega", "G": "giga", "T": "tera"}
_WITH_SMALL_PREFIXES = {"m": "meter metre", "g": "gram", "L": "liter litre", "s": "second", "mol": "mole"}
_WITH_ALL_PREFIXES = {
    **{"J": "joule", "W": "watt", "V": "volt", "A": "ampere amp", "N": "newton", "Pa": "pascal", "Hz": "hertz"},
    **{"Ω": "ohm", "eV": "electronvolt", "Wh": "watthour", "cal": "calorie", "B": "byte"},
}
_METRIC = {
    prefix + symbol: " ".join(f"{prefix_name}{name} {prefix_name}{name}s" for name in names.split())
    for bases, prefixes in ((_WITH_SMALL_PREFIXES, _SMALL_PREFIXES), (_WITH_ALL_PREFIXES, _PREFIXES))
    for symbol, names in bases.items()
    for prefix, prefix_name in prefixes.items()
}
# Case tells mW from MW, and the newton from the variable n. A lone B is a choice or a billion.
_SYMBOLS = {symbol: symbol for symbol in _METRIC if symbol != "B"} | {"K": "K", "C": "°c", "F": "°f"}
_SAFE_IN_ANY_CASE = "m km cm mm nm g kg mg L mL μL s ms Hz kHz MHz GHz kW kWh kJ Pa kPa kB MB GB TB mol"
UNITS = (  # each unit's symbol, by its spellings in lower case
    by_spelling(_METRIC)
    | {symbol.casefold(): symbol for symbol in _SAFE_IN_ANY_CASE.split()}
    | by_spelling(
        {
            PERCENT: "% percent pct prozent процентов",
            "‰": "‰",
            "$": "$ usd dollar dollars 美元",
            "€": "€ eur euro euros",
            "£": "£ gbp",
            "¥": "¥ jpy cny yen yuan 元 円",
            "₹": "₹ inr rs rupee rupees",
            "cent": "¢ cent cents",
            "°": "° deg degree degrees 度",
            "rad": "rad radian radians",
            "°c": "°c ℃ celsius",
            "°f": "°f ℉ fahrenheit",
            "K": "kelvin kelvins",
            "m": "米",
            "km": "公里 千米",
            "cm": "厘米",
            "μg": "ug mcg",
            "mi": "mi mile miles",
            "ft": "ft foot feet",
            "inch": "inch inches",
            "yd": "yd yard yards",
            "lb": "lb lbs pound pounds",
            "oz": "oz ounce ounces",
            "mi/h": "mph",
            "km/h": "kph kmph",
            "s": "sec secs",
            "min": "min mins minute minutes",
            "h": "h hr hrs hour hours",
            "day": "day days",
            "week": "week weeks",
            "month": "month months",
            "year": "yr yrs year years",
            "bc": "bc bce",
        }
    )
)
_MEASURES = {*UNITS.values(), *_SYMBOLS.values()}
_POWER = r" ?\^\{?-?\d\}?| squared\b| cubed\b"
_UNIT = re.compile(
    r"[ -]?(?:(?P<shape>square|sq\.?|cubic) )?"
    r"(?P<name>per cent|degrees? (?:c|f|celsius|fahrenheit)\b|° ?[cf]\b|[%‰°$€£¥₹¢℃℉元円]|(?:μ )?[^\W\d_]+)"
    rf"(?P<power>{_POWER})?",
    re.IGNORECASE,
)
_DIVISOR = re.compile(rf"(?P<sign>/| per | an (?=hour))(?P<name>[^\W\d_]{{1,12}})(?P<power>{_POWER})?")
_NO_RATE = {"$", "€", "£", "¥", "₹", "cent", "day", "week", "month", "year"}  # "8 hours per day" answers "8 hours"
_NO_UNIT = re.compile(
    r"a|an|and|or|to|in|at|on|of|for|per|as|so|is|are|was|because|since|but|the|each|with|after|from|if|when|more"
    r"|every|which|by|total|altogether|exactly|approximately|left|st|nd|rd|th|です|입니다"
)


class Unit(NamedTuple):
    """The unit, or other word, that follows a number in a passage."""

    symbol: str  # empty for a word such as "and", and the word itself for one that is no known unit
    written: str  # its name, without a power or a divisor
    end: int  # the position after it in the passage


def is_measure(unit: str) -> bool:
    """Return whether a quantity's unit is a known one, and not just the word that follows it."""
    return re.split(r"[\^/]", unit)[0] in _MEASURES


def _symbol(written: str, power: str | None) -> str:
    """Return a unit's symbol with its power, such as `m^2`.

    An unknown word is returned in lower case without a plural s, and a word such as "and" gives "".
    """
    written = re.sub(r"(?i)degrees? (\w)\w*", r"°\1", written).replace(" ", "")
    name = written.casefold()
    symbol = _SYMBOLS.get(written) or UNITS.get(name) or ("" if _NO_UNIT.fullmatch(name) else name.removesuffix("s"))
    if not (symbol and power):
        return symbol
    exponent = re.sub(r"[^-\d]", "", power) or ("3" if "cub" in power.casefold() else "2")
    return f"{symbol}^{exponent}"


def unit_at(passage: str, position: int) -> Unit | None:
    """Return the unit or other word that starts at a position, such as `km/h` for "kilometers per hour"."""
    unit = _UNIT.match(passage, position)
    if not unit:
        return None
    symbol = _symbol(unit["name"], unit["power"] or unit["shape"])
    divisor = _DIVISOR.match(passage, unit.end())
    if symbol and divisor:
        divisor_symbol = _symbol(divisor["name"], divisor["power"])
        is_a_rate = is_measure(symbol) and is_measure(divisor_symbol) and not {symbol, divisor_symbol} & _NO_RATE
        if divisor["sign"] == "/" or is_a_rate:
            return Unit(f"{symbol}/{divisor_symbol}", unit["name"], divisor.end())
    return Unit(symbol, unit["name"], unit.end())
