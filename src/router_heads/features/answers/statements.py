"""The places where an answer marks something as its result."""

import json
import re
from collections import deque
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from router_heads.features.answers.spelling import LONGEST_PASSAGE, plain_characters, without_markup

MOST_STATEMENTS = 12  # of each form, from the end
_CONTEXT = 80  # characters that are read before and after a statement


class Unclear(Enum):
    """The result of a passage that gives several, or one that cannot be read. No earlier passage may replace it."""

    UNCLEAR = auto()


UNCLEAR = Unclear.UNCLEAR


class Form(Enum):
    """The way in which an answer marks its result."""

    ENCLOSED = auto()  # in a box, a tag or a field of JSON, so that its end is known
    ANNOUNCED = auto()  # after "the answer is"
    LABELLED = auto()  # after "Answer:", which may also head a whole solution


class Statement(NamedTuple):
    """A passage that an answer marks as its result, and where it appears."""

    text: str  # to the end of its enclosure or sentence
    form: Form
    start: int
    end: int
    is_denied: bool = False  # "the answer is not B"


OR = r"(?:\b(?:or|oder|ou|oppure|или|либо|hoặc|veya|lub)\b|(?<= )[ou](?= )|或者?|还是|または|か|또는|혹은)"
PERHAPS = (
    r"\b(?:maybe|perhaps|possibly|alternatively|(?:could|might|may|can) (?:also |just as well |equally )?be"
    r"|vielleicht|peut-être|quizás?|возможно)\b|也?可能是"
)
HEDGING_SEQUEL = re.compile(rf"\W*(?:(?:but|though|although|however),? )?(?:it )?(?:{OR}|{PERHAPS})", re.IGNORECASE)
EXPLANATION = re.compile(
    r"\b(?:because|since|given that|due to|such that|for which|weil|porque|parce que|perché|потому что"
    r"|так как)\b|因为|なぜなら"
    r"|(?:,| -| —|—) ?(?:as|which|where|when|i\.e)\b|(?<!such) as (?=it|this|that|the|shown|we|there)",
    re.IGNORECASE,
)
# A sentence that supposes, reports or doubts a result does not state it.
NOT_ASSERTED = re.compile(
    r"(?:\b(?:if|whether|unless|suppose|assume|assuming|(?:\w{2,6}n't|not|cannot) (?:think|believe|say|sure"
    r"|certain|mean)"
    r"|doubt|(?:might|may|would|could|some|many|people|students|you) (?:\w+ )?(?:think|say|assume|guess|claim|believe)"
    r"|thought|said|tempting to \w+)(?: that)?(?: the| my| your| this)?(?: correct| right| final)?"
    r"|\b(?:wrong|incorrect|false|tempting|naive|intuitive|obvious|common|previous|earlier|original|initial|student's))"
    r" \W{0,3}$",
    re.IGNORECASE,
)
# What follows a retraction replaces what came before. A second thought may also only confirm it.
RETRACTION = re.compile(
    r"\b(?:no[,.!]? (?:wait|sorry|actually)|(?:wait|actually|hmm|sorry)\W{1,4}no\b(?=[,.!:]| -| —)|oops|scratch that"
    r"|correction(?=\W{0,2}:)|i (?:made|have made|'ve made) (?:a mistake|an error)|i was wrong|my mistake|i meant?\b"
    r"|(?:(?<=[.!?] )|(?<=\n)|(?:wait|no|but|actually),? )that(?:'s| is| was) (?:wrong|incorrect|not (?:right|correct))"
    r"|i take (?:that|it) back|chang(?:e|ing) my (?:answer|mind))|不对|更正",
    re.IGNORECASE,
)
SECOND_THOUGHT = re.compile(
    r"(?:^|(?<=[.!?,—-] )|(?<=[.—(]))(?:but )?(?:wait(?=\W\W)|actually|sorry|hmm+|on second thoughts?|on reflection)\b"
    r"|(?<=[.,—-] )no(?=[,:])",
    re.IGNORECASE | re.MULTILINE,
)

_BOX = re.compile(r"\\(?:boxed|fbox|framebox) ?\{")
_BRACE = re.compile(r"(?<!\\)[{}]")
_BETWEEN_BOXES = re.compile(rf"(?:[\s$,;*]|\\[(),; ]|\\q?quad|\\text|[{{}}]|{OR}|and|{PERHAPS}|\w ?=){{0,24}}")
_SCALE_AFTER_A_BOX = re.compile(
    r"(?:\$|\\\))? ?(?:\\text\{ ?)?(\\?%|thousand|[mb]illion|trillion|[万亿])|(\\(?:pi|sqrt\{\w+\}))"
)
_TAGGED = re.compile(r"<(?:final_)?answer>|<\|begin_of_box\|>|\[ANSWER\]", re.IGNORECASE)
_CLOSING_TAG = re.compile(r"</(?:final_)?answer>|<\|end_of_box\|>|\[/ANSWER\]", re.IGNORECASE)
_AFTER_HASHES = re.compile(r"(?<!#)#### {0,3}(?=[-$\d]|[A-J]\s{0,3}$)(?!\d{1,3}[.):] )")
_ANSWER_FIELDS = ("final_answer", "finalanswer", "correct_answer", "answer")
_OTHER_RESULT_FIELDS = ("result", "choice", "option", "selected_option", "letter", "prediction", "label", "solution")
_REMARK_FIELD = re.compile(r"reason|expla|rationale|confiden|step|thought|think|justif|analysis|work|note|probab")
_FIELD = re.compile(r"""["'](?:final_|correct_)?answer["']\s{0,3}:\s{0,20}""", re.IGNORECASE)
_FIELD_VALUE = re.compile(r""""((?:[^"\\]|\\.)*+)"(?=\s*(?:[,}]|$))|'([^'\n]*)'|(\[[^\n]*\]|[^,}\n]+)""")
_LATEX_TAKEN_FOR_ESCAPE = re.compile(r"(?<!\\)\\(?=[bfrt](?:oxed|egin|eta|inom|rac|ight|ext|imes|heta|an|frac))")

_ANSWER_WORD = re.compile(
    r"(?<![a-z])(?:answers?|option|choice|antwort|lösung|respuesta|réponse|resposta|risposta|antwoord|odpowiedź|cevap"
    r"|jawaban(?:nya)?|đáp án|ответ|відповідь)(?![^\W\d])|答案|正确选项|答え|正解|回答|解答|答(?=:)|故选|정답"
    r"|답(?=[은:])"
    r"|उत्तर|الإجابة|الجواب",
    re.IGNORECASE,
)
_ANNOUNCING = re.compile(
    r"[*_]{0,2}(?: (?:here|then|therefore|letter|choice|option|correcta|correcte|correta|corretta|finale?|definitiva)"
    r"| (?:to|for|of) (?:this|the|your|that)(?: [\w-]{1,20}){0,3}?| (?:that|which) best [^\n.]{1,120}?|, then,){0,2}"
    r"(?:(?P<verb> (?:is|are|(?:would|should|must|will|has to|seems to|appears to) be|remains|ist|lautet|es|est|é|è"
    r"|adalah|là|هي|هو)(?:\b|(?=n't))|(?:应该|应|就)?[是为為选]|は|[은는])(?:[*_]{0,2} ?:)?"
    r"| ?(?::|=|->|→|-(?= )|—)|(?<=故选)|(?P<heading>(?= {0,3}\n)))",
    re.IGNORECASE,
)
_CHOSEN = re.compile(
    r"\b(?:correct|right|best|final|my|likely|appropriate|accurate|closest|the|selected) \W{0,2}$", re.I
)
_HEADING = re.compile(r"(?:^|\n)[#*_ ]{0,8}(?:the |my )?(?:final |correct )?$", re.IGNORECASE)
_FINAL = re.compile(r"\b(?:final|correct) \W{0,2}$", re.IGNORECASE)
_BEFORE_A_RESULT = re.compile(r"(?:\s|[*_]{2}(?=\s)|\$\$|\\\[|```\w{0,10}\n|(?<=\n)[-*>•] ){0,40}")
_DENIAL = re.compile(
    r"[\s*]*(?:(?:definitely|certainly|clearly|probably) )?(?:not|n't|neither|nicht|pas|не)\b[\s*]*", re.IGNORECASE
)
_DENIAL_BEFORE_A_BOX = re.compile(r"(?:\bnot|n't|\\neq?)[ $\\(]{0,4}$")
_INSTEAD = re.compile(r"(?:\bbut(?: rather)?|[,;—-] ?(?:it's|it is|rather)|sondern)[ ,]", re.IGNORECASE)
_REMARK_ON_THE_ANSWER = re.compile(
    r"\W*(?:(?:indeed|also|therefore) )?(?:(?:correct|right|valid|reasonable|consistent|plausible|accurate|verified"
    r"|confirmed|supported|based|derived|obtained|rounded|expressed|given|found|below|above|unique)\b(?![^\d]{0,20}:)"
    r"|as follows|the following|in (?:the form|terms|simplest|lowest)|an? (?:integer|estimate|approximation))",
    re.IGNORECASE,
)
_NUMBERED_STEP = re.compile(r"[*#\s]*(?:step )?1[.):][* ]+[^\W\d]", re.IGNORECASE)
_OPENS_A_SENTENCE = (
    r"(?:The|This|That|It|We|I(?=[ '])|A(?= )|No|But|However|So|Or|On|In|As|For|If|Because|Since|Actually|Wait|Sorry"
    r"|Hmm|Let|Note|Option|Maybe|Perhaps|Explanation|Therefore|Thus|All|There|Here|[a-z]{2,}[,:])(?!\w)"
)
_SENTENCE_END = re.compile(
    r"\n|</|(?:(?<!\b[kmnr])!|\?)(?! =)[*\"']{0,3}(?:\s|$)"
    r"|\.(?<!\b(?:St|Dr|Mr|Ms|Mt|Jr|vs|Rs)\.)(?<!\b(?:Mrs|i\.e|e\.g)\.)(?<!approx\.)"
    rf"(?:(?<!\b[A-Z]\.)|(?! [A-Za-z])|(?= {_OPENS_A_SENTENCE}))[*\"']{{0,3}}(?:\s|$)"  # and no initial
)
FENCE = re.compile(r"```([\w+#-]{0,20})\n")


def _last(matches: Iterator[re.Match[str]]) -> deque[re.Match[str]]:
    """Return the last `MOST_STATEMENTS` matches."""
    return deque(matches, MOST_STATEMENTS)


def _before(text: str, position: int) -> str:
    """Return the few characters that come before a position."""
    return text[max(0, position - _CONTEXT) : position]


def first_sentence(text: str) -> str:
    """Return the text up to its first full stop or line break. An initial ends no sentence, and a `?` is kept."""
    passage = text[:LONGEST_PASSAGE]
    end = _SENTENCE_END.search(passage)
    if not end:
        return passage
    return passage[: end.start()] + ("?" if end[0].startswith("?") else "")


def last_sentences(text: str) -> list[str]:
    """Return the sentences near the end of a text, the last one first."""
    passage = text[-2 * LONGEST_PASSAGE :]
    sentences = []
    start = 0
    for end in _SENTENCE_END.finditer(passage):
        sentences.append(passage[start : end.start()] + ("?" if end[0].startswith("?") else ""))
        start = end.end()
    sentences.append(passage[start:])
    if len(passage) < len(text):
        del sentences[0]  # its start is cut off
    return [sentence for sentence in reversed(sentences) if sentence.strip()]


def json_value(text: str) -> Any:
    """Return the object or list that a text is, or None. Models often leave the backslashes of LaTeX unescaped."""
    if not text.startswith(("{", "[")):
        return None
    try:
        return json.loads(_LATEX_TAKEN_FOR_ESCAPE.sub(r"\\\\", text), strict=False)
    except (ValueError, RecursionError):
        return None


def result_field(text: str) -> tuple[str | None, bool]:
    """Return the result in the JSON object that a text is or ends in, and whether it is the object's only result.

    It is the only one if its field is named as the answer, or all other fields are remarks, such as `reasoning`. A text
    without such a result gives `(None, False)`.
    """
    if text.endswith("```"):
        text = text[:-3].rpartition("```")[2].removeprefix("json").strip()
    fields = json_value(text)
    if not isinstance(fields, dict):
        return None, False
    by_name = {name.casefold().replace(" ", "_"): value for name, value in fields.items()}
    name = next((name for name in (*_ANSWER_FIELDS, *_OTHER_RESULT_FIELDS) if name in by_name), None)
    if name is None:
        return None, False
    value = by_name.pop(name)
    stands_alone = name in _ANSWER_FIELDS or all(map(_REMARK_FIELD.search, by_name))
    result = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return plain_characters(result).strip(), stands_alone


def _closing_brace(text: str, start: int) -> int | None:
    """Return the position of the brace that closes the one before `start`, or None if none is near."""
    depth = 1
    for brace in _BRACE.finditer(text, start, start + LONGEST_PASSAGE):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    return None


def _boxes(text: str) -> list[Statement]:
    """Return a statement for each `\\boxed{}` near the end. One that is never closed has an empty text.

    Boxes that follow each other, as in `\\boxed{2} or \\boxed{3}`, are one statement of several results.
    """
    boxes: list[Statement] = []
    for opening in _last(_BOX.finditer(text)):
        close = _closing_brace(text, opening.end())
        if close is None:
            boxes.append(Statement("", Form.ENCLOSED, opening.start(), opening.end()))
            continue
        content = text[opening.end() : close].strip()
        scale = _SCALE_AFTER_A_BOX.match(text, close + 1)
        if scale:
            content += f" {scale[1] or scale[2]}"
        is_denied = bool(_DENIAL_BEFORE_A_BOX.search(_before(text, opening.start())))
        box = Statement(content, Form.ENCLOSED, opening.start(), close + 1, is_denied)
        follows_a_box = boxes and boxes[-1].end <= box.start
        if follows_a_box and boxes[-1].text != content and _BETWEEN_BOXES.fullmatch(text, boxes[-1].end, box.start):
            earlier = boxes.pop()
            box = box._replace(text=f"{earlier.text}, {content}"[:LONGEST_PASSAGE], start=earlier.start)
        if content:
            boxes.append(box)
    return boxes


def _tags_and_fields(text: str) -> Iterator[Statement]:
    """Yield the statements in `<answer>` tags, in `"answer":` fields and after `####`."""
    for opening in _last(_TAGGED.finditer(text)):
        passage = text[opening.end() : opening.end() + LONGEST_PASSAGE]
        content = _CLOSING_TAG.split(passage, maxsplit=1)[0]
        is_whole = len(content) < LONGEST_PASSAGE
        result = content.strip() if is_whole else ""
        yield Statement(result, Form.ENCLOSED, opening.start(), opening.end() + len(content))
    for name in _last(_FIELD.finditer(text)):  # in JSON that is broken, or appears among other text
        value = _FIELD_VALUE.match(text, name.end(), name.end() + LONGEST_PASSAGE)
        if value:
            unescaped = json_value(f"[{value[0]}]") if value[1] else None
            content = unescaped[0] if unescaped else (value[1] or value[2] or value[3] or "")
            yield Statement(plain_characters(content).strip(), Form.ENCLOSED, name.start(), value.end())
    for hashes in _last(_AFTER_HASHES.finditer(text)):
        line = text[hashes.end() : hashes.end() + LONGEST_PASSAGE].partition("\n")[0]
        yield Statement(line.strip().removesuffix("."), Form.ENCLOSED, hashes.start(), hashes.end() + len(line))


def _announcement(text: str, word: re.Match[str], link: re.Match[str]) -> Statement | None:
    """Return what follows "the answer is" or "Answer:", or None if the sentence does not assert it.

    `word` matched "answer" or its like, and `link` the verb or colon after that.
    """
    before = _before(text, word.start())
    if NOT_ASSERTED.search(before) or (link["heading"] is not None and not _HEADING.search(before)):
        return None
    is_called_right = _CHOSEN.search(before) or _HEADING.search(before) or "corre" in link[0]
    if word[0].casefold() in ("option", "choice") and not is_called_right:
        return None
    gap = _BEFORE_A_RESULT.match(text, link.end())
    start = gap.end() if gap else link.end()
    rest = text[start : start + LONGEST_PASSAGE]
    sentence = first_sentence(rest)
    end = start + len(sentence)
    if sentence.endswith(("?", ":")) or _REMARK_ON_THE_ANSWER.match(sentence) or not without_markup(sentence):
        return None
    if _NUMBERED_STEP.match(rest) and re.search(r"\s2[.):]", rest):
        return None
    denial = _DENIAL.match(sentence)
    if denial:
        instead = _INSTEAD.search(sentence)
        stated_from = (instead or denial).end()
        return Statement(sentence[stated_from:], Form.ANNOUNCED, start + stated_from, end, is_denied=not instead)
    form = Form.ANNOUNCED if link["verb"] or _FINAL.search(before) else Form.LABELLED
    return Statement(sentence, form, start, end)


def _is_in_code(text: str, position: int) -> bool:
    """Return whether the last code fence before a position opens a block in a programming language."""
    opening = text.rfind("```", 0, position)
    fence = FENCE.match(text, opening) if opening >= 0 else None
    return fence is not None and fence[1].casefold() not in ("", "json", "text", "latex", "markdown", "plaintext")


def statements(text: str) -> list[Statement]:
    """Return the places where a text states its result, the last one first. Those inside code do not count."""
    marked = [*_boxes(text), *_tags_and_fields(text)]
    links = ((word, _ANNOUNCING.match(text, word.end())) for word in _ANSWER_WORD.finditer(text))
    for word, link in deque(((word, link) for word, link in links if link), MOST_STATEMENTS):
        announced = _announcement(text, word, link)
        if announced:
            marked.append(announced)
    asserted = [statement for statement in marked if not _is_in_code(text, statement.start)]
    # Of "the answer is \boxed{5}", the box is the one to read.
    return sorted(asserted, key=lambda statement: (statement.start, statement.form is Form.ENCLOSED), reverse=True)
