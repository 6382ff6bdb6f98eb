import json
import subprocess
import sys
import time

import pytest

from router_heads.errors import InputError
from router_heads.features.agreement import CURRENT_RULE, RELEASED_RULE, agree, final_answers

REASONING = "First we take the 12 apples, and then we give away half of them, which leaves us with a few fewer. " * 2
SAME_BY_BOTH_RULES = [
    ("B", "B) Paris"),
    ("(C)", "The answer is C."),
    ("The Beatles", "beatles."),
    ("1,200", "Answer: 1200.0"),
    (REASONING + "\n#### 6", REASONING + r"So we get \boxed{6}."),
    ("['A']", "A"),
    ("東京", "東京。"),
    ("B. Paris", "The answer is B. It lies on the Seine."),
    ("$18", "18"),
]
SAME = [
    ("J. K. Rowling", "JK Rowling"),
    ("1/2", r"\boxed{\frac{1}{2}}"),
    ("0.5", "½"),
    ("−5", "x = -5"),
    ("2 million", "2,000,000"),
    ("答案是42", "42"),
    ("The answer is 18 eggs.", "18"),
    ("5 km", "5 kilometres"),
    ("The answer is 12.\n</think>\n15", "15"),
    ("I choose B.", "b"),
    ('{"reasoning": "6 * 7", "answer": 42}', "The answer is 42, because x = 6."),
    ("In 4 days he reads 4 * 9 = 36 pages.\nSo 4 days give him 36 pages.", "#### 36"),
    ('get({"a": 1, "b": "x"})', 'Let me look.\nget({"b":"x","a":1})'),
    ("[get(city='Rome', days=2)]", '[get(city="Rome",days=2)]'),
    *(
        ("[trips.get(city='Rome', days=2.0, at=(1, 2), by_air=True)]", spelling.replace("ARGUMENTS", arguments))
        for plain in ['{"by_air": true, "at": [1, 2], "days": 2, "city": "Rome"}']
        for spelling, arguments in [
            ("trips_get(ARGUMENTS)", plain),
            ('[{"trips_get": ARGUMENTS}]', plain),
            ('[{"trips_get": ARGUMENTS}]', json.dumps(plain)),
            ('{"name": "trips_get", "args": ARGUMENTS}', plain),
            ('[{"type": "tool_use", "id": "t1", "name": "trips_get", "input": ARGUMENTS}]', plain),
            (
                '[{"id": "c", "type": "function", "function": {"name": "trips_get", "arguments": ARGUMENTS}}]',
                json.dumps(plain),
            ),
            ('<tool_call>\n{"name": "trips.get", "arguments": ARGUMENTS}\n</tool_call>', plain),
        ]
    ),
    ("July 20, 1969", "20 July 1969"),
    ("60 km/h", "60 kilometers per hour"),
    ("H₂O", "H2O"),
    ("Left: 16 - 7 = **9**\nRevenue: 9 × 2 = 18\nSo she makes 18 dollars.", "18"),
]
DIFFERENT = [
    ("A", "B"),
    ("", ""),
    ("-5", "5"),
    ("1.5", "15"),
    ("1/2", "1+2"),
    ("−1/2", "1/2"),
    (r"\boxed{-\frac{1}{2}}", r"\boxed{\frac{1}{2}}"),
    (r"\boxed{-\sqrt{3}}", r"\boxed{\sqrt{3}}"),
    (r"\boxed{2\sqrt{3}}", "2"),
    (r"\boxed{2^{10}}", r"\boxed{2_{10}}"),
    ("2 million", "2"),
    ("5 km", "5 miles"),
    ("5 mW", "5 MW"),
    ("n!", "n"),
    ("Left: 16 - 7 = **9**\nRevenue: 9 × 2 = 18\nSo she makes 18 dollars.", "9"),
    ("16 - 7 = 9. Then we multiply by the price of", "9"),
    ("5 cats", "5 dogs"),
    ("12 Monkeys", "12"),
    ("Apollo 11", "Ocean's 11"),
    ("J. K. Rowling", "J. R. R. Tolkien"),
    ("Answer: J. K. Rowling", "Answer: J. R. R. Tolkien"),
    ("C. Darwin", "C. Dickens"),
    ("E. coli", "E. faecalis"),
    ("W. Ernst studied at Harvard.", "W. Ernst studied at Yale."),
    ("The answer is B or C.", "B"),
    ("The answer is not B.", "B"),
    ("The answer is 5 or 6.", "The answer is 5 or 7."),
    ("A+", "A-"),
    ("C++", "C#"),
    ("Vitamin A", "Vitamin"),
    ("(1, 2)", "[1, 2]"),
    ("x - 1", "x + 1"),
    ("x < 3", "x ≤ 3"),
    ("2x + y = 1", "x - y = 1"),
    (r"\boxed{2x + y = 1}", r"\boxed{x - y = 1}"),
    (r"\boxed{x = 1, y = 2}", r"\boxed{x = 3, y = 2}"),
    ("July 20, 1969", "July 21, 1969"),
    ("3:45", "3.45"),
    ("The answer is B.</think>C", "The answer is B.</think>D"),
    ("<think>The answer is B", "B"),
    (REASONING + "It was Ann, in 2004.", REASONING + "It was Bob, in 2004."),
    ("Answer: Sure!\nPlant in May.", "Answer: Sure!\nPlant in June."),
    ("1. Answer: A\n2. Answer: C", "1. Answer: B\n2. Answer: C"),
    ('pay({"to": "Ann", "note": "the answer is 5"})', 'pay({"to": "Bob", "note": "the answer is 5"})'),
    ('move({"from": "a", "to": "b"})', 'move({"from": "b", "to": "a"})'),
    ("[read(path='A.txt')]", "[read(path='a.txt')]"),
    ("[read(line=1)]", '[{"read": {"line": "1"}}]'),
    ("[read(line=1)]", '[{"read": {"line": 1}}, {"read": {"line": 1}}]'),
    ("[copy(to='a'), wipe(at='b')]", '[{"wipe": {"at": "b"}}, {"copy": {"to": "a"}}]'),
    ("[read(line=1+2)]", "[read(line=1+3)]"),
    ('{"name": "Ann", "input": {"a": 1}, "age": 3}', '{"name": "Ann", "input": {"a": 1}, "age": 4}'),
    ('{"a.b": {"c": 1}}', '{"a_b": {"c": 2}}'),
    ('{"name": "Ann", "result": "pass"}', '{"name": "Bob", "result": "pass"}'),
    ("{\"answer\": \"['a', '']\"}", "{\"answer\": \"['A', '.']\"}"),
    ("```python\nx = a - b\ny = 2\n```\nDone.", "```python\nx = b - a\ny = 2\n```\nDone."),
    ("```python\nx = a - b\ny = 2\n```", "```python\nx = b - a\ny = 2\n```"),
    ("```python\nx = 1\nanswer = 0\n```", "```python\nx = 2\nanswer = 0\n```"),
    ("def f(x):\n    return x.a", "def f(x):\n    return x, a"),
    ("['b', 'y']", "['b', 'z']"),
    ("(a, 1)", "(a, 2)"),
    ("The answer is Paris (France).", "The answer is Paris (Texas)."),
    ("The answer is 5, Baker Street.", "The answer is 5, Abbey Road."),
    ("With n = 5 goals, Ann led. She won in 2004.", "With n = 5 goals, Bob led. He won in 2004."),
    ("It is 5. Actually, -3", "It is 5. Actually, 3"),
    ("👍", "👎"),
]
GOLDEN = {  # each text's key by rule 1 and by rule 2
    "": ("", ""),
    "B) Paris": ("b", "b"),
    "The answer is (C). It is the largest.": ("c", "c"),
    "The answer is B or C.": ("b or c", "answer is b or c"),
    "J. K. Rowling": ("j", "jk rowling"),
    "['A\\n']": ("a", "a"),
    "The Beatles!": ("beatles", "beatles"),
    "−1/2": ("1 / 2", "-1/2"),
    "\\boxed{-\\frac{1}{2}}": ("frac 1 2", "-1/2"),
    "So \\boxed{2\\sqrt{3}}.": ("2 sqrt 3", "2 \\ sqrt { 3 }"),
    "Answer: 1,200.50 dollars": ("1200.5 dollars", "2401/2\t$"),
    "2 million": ("2 million", "2000000"),
    "25%": ("25", "25\t%"),
    "答案是42。": ("答案是42", "42"),
    "The answer is 12.\n</think>\n15": ("12", "15"),
    "<think>It is 3": ("< think > it is 3", "<think>It is 3"),
    "6 * 7 = 42\n#### 42": ("42", "42"),
    "She buys 3 boxes of 4 eggs each for the party, " * 2
    + "and so she has 3 * 4 = 12.\nThat makes 12 eggs in 3 boxes.": (
        "3",
        "12",
    ),
    "The answer is B. No wait, it's C.": ("b", "c"),
    '{"reasoning": "6 * 7", "answer": "42"}': ("42", "42"),
    'get({"b": 1, "a": "X"})': ("get b 1 x", 'get({"a": "X", "b": 1})'),
    "[get(city='Rome')]": ("get city = rome", 'get({"city": "Rome"})'),
    "```python\nx = 1\ny = 2\n```": ("python x = 1 y = 2", "'```python\\nx = 1\\ny = 2\\n```'"),
    "July 20, 1969": ("july 20 1969", "1969 - 07 - 20"),
    "O-": ("o", "o-"),
    "5 kilowatts": ("5 kilowatts", "5\tkW"),
}
HOSTILE = [
    *(
        "1",
        "1,",
        "1 (",
        "1 = ",
        "-",
        "[",
        "$a",
        "**1**",
        "_",
        "\\",
        '"',
        " ",
        "\n",
        "a",
        "A. ",
        "(A) ",
        "e\u0301\u0316",
    ),
    *("\\boxed{", "\\text{", "answer is ", '"answer": "', "<think>", "<answer>", "wait, ", "one ", "f({}) \n", '{"a":'),
]


def _agree(first, second, rule=CURRENT_RULE):
    return agree(final_answers([first], rule), final_answers([second], rule))[0]


@pytest.mark.parametrize("rule", [RELEASED_RULE, CURRENT_RULE])
def test_the_same_answer_in_other_words_agrees(rule):
    pairs = SAME_BY_BOTH_RULES + (SAME if rule == CURRENT_RULE else [])
    assert [pair for pair in pairs if not _agree(*pair, rule)] == []


def test_other_answers_and_empty_ones_do_not():
    assert [pair for pair in DIFFERENT if _agree(*pair) or _agree(*reversed(pair))] == []


def test_identical_answers_agree_even_where_they_cannot_be_read():
    texts = [text for pair in DIFFERENT for text in pair if text] + ["?", "...", "<think>hm", "f({broken"]
    assert agree(final_answers(texts, CURRENT_RULE), final_answers(texts, CURRENT_RULE)).all()


def test_no_rule_changes_its_keys_and_the_released_one_is_the_default():
    """The keys of rule 1 were computed by release 0.2."""
    released, current = zip(*GOLDEN.values(), strict=True)
    assert list(final_answers(list(GOLDEN))) == list(released)
    assert list(final_answers(list(GOLDEN), CURRENT_RULE)) == list(current)


def test_a_rule_of_a_later_release_is_refused():
    with pytest.raises(InputError, match="Upgrade"):
        final_answers(["A"], CURRENT_RULE + 1)


def test_hostile_text_takes_no_longer_than_its_length():
    """Quadratic work on 40,000 characters would take many seconds."""
    for piece in HOSTILE:
        started = time.process_time()
        final_answers([piece * (40_000 // len(piece)) + "x"], CURRENT_RULE)
        assert time.process_time() - started < 2, piece


def test_the_reader_needs_nothing_that_the_small_install_lacks():
    program = "import sys, router_heads.features.agreement; print({'sympy', 'pandas', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
