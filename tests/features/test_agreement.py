import pytest

from router_heads.features.agreement import agree, final_answers

REASONING = "First we take the 12 apples, and then we give away half of them, which leaves us with a few fewer. " * 2


def _agree(first, second):
    return agree(final_answers([first]), final_answers([second]))[0]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("B", "B) Paris"),
        ("(C)", "The answer is C."),
        ("The Beatles", "beatles."),
        ("1,200", "Answer: 1200.0"),
        (REASONING + "\n#### 6", REASONING + r"So we get \boxed{6}."),
        ("['A']", "A"),
        ("東京", "東京。"),
    ],
)
def test_the_same_answer_in_other_words_agrees(first, second):
    assert _agree(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [("A", "B"), ("-5", "5"), ("1.5", "15"), ("1/2", "1+2"), ("", ""), (REASONING + "#### 6", REASONING + "#### 7")],
)
def test_other_answers_and_empty_ones_do_not(first, second):
    assert not _agree(first, second)
