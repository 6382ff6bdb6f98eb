"""One spelling for an answer's characters, markup and words, so that the rest of the reader need know only that."""

import re
import unicodedata

LONGEST_PASSAGE = 600  # characters; no stated result is longer
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = (
    r"\b(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
DAY = r"(?<![\d.,])\d{1,2}(?:st|nd|rd|th)?\b"

_THINKING_TAG = re.compile(r"[<\[◁](/?)(?:think|thinking|thought|reasoning|scratchpad)[>\]▷]", re.IGNORECASE)
_FINAL_CHANNEL = "<|channel|>final<|message|>"
_CHARACTERS = str.maketrans(
    {chr(0xFF01 + offset): chr(0x21 + offset) for offset in range(94)}  # full-width forms
    | {chr(zero + digit): str(digit) for zero in (0x660, 0x6F0, 0x966) for digit in range(10)}  # Arabic, Hindi
    | {part: " " + unicodedata.normalize("NFKC", part).replace("⁄", "/") for part in "½⅓⅔¼¾⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"}
    | dict.fromkeys("−–‐‑‒", "-")
    | dict.fromkeys("\u00a0\u2009\u202f\u3000", " ")
    | dict.fromkeys("“”„«»「」『』《》", '"')
    | dict.fromkeys("‘’", "'")
    | dict.fromkeys("，、", ", ")
    | dict.fromkeys("\u200b\ufeff", "")
    | {"。": ". ", "！": "! ", "？": "? ", "⁄": "/", "【": "(", "】": ")", "…": "...", "٫": ".", "µ": "μ"}
)
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
_RAISED = re.compile(f"[{_SUPERSCRIPTS}]+")
_LOWERED = str.maketrans(_SUPERSCRIPTS, "0123456789-")  # each superscript as a plain character
_ATOMS = re.compile(r"(?<=[A-Za-z)])[₀-₉]+")  # as in H₂O, and not the base of 101₂
_CALCULATOR_NOTE = re.compile(r"<<[-+*/=().\d ]{3,80}>>")  # GSM8K's, which models copy

_EMPHASIS = re.compile(
    r"`|(?<![\w)])\*\*|\*\*(?![\w(])|(?<=[^\x00-\x7f])\*\*|\*\*(?=[^\x00-\x7f])|</?(?:b|i|em|strong)>"
)
_ITALICS = re.compile(r"(?<![\w)*])([*_]{1,2})(?=[^\s*_])([^*_\n]{1,200})(?<=\S)\1(?![\w(*])")
_BETWEEN_DOLLARS = re.compile(r"(?<!\\)\$((?:\\\$|[^$\n]){0,300}?[^\s$\\])\$(?!\d)|(?<!\S)\$ ([^$\n]{1,300}) \$(?!\d)")
_LATEX_LAYOUT = re.compile(r"\$\$|(?<!\\)\\[()\[\]]|\\(?:left|right|displaystyle|[bB]igg?[lr]?)(?![a-zA-Z])")
_LATEX_GROUPING = re.compile(r"(?<=\d)(?:\\[,;:! ]|,\\!\s?)(?=\d{3}(?!\d))")
_LATEX_SPACE = re.compile(r"(?<!\\)\\[,;: ]|\\q?quad\b")
_LATEX_TEXT = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox|boxed)\s?\{((?:[^{}]|\{[^{}]*\})*)\}")
_LATEX_SHORT_FRACTION = re.compile(r"\\frac ?(?:(\d)|\{(\d+)\}) ?(?:(\d)|\{(\d+)\})")
_LATEX_SYMBOL = re.compile(r"\^\{?\\circ\}?|\\[a-zA-Z]+|\\[$%!]|\{,\}")
_SYMBOLS = {
    **{r"\dfrac": r"\frac", r"\tfrac": r"\frac", r"\times": "×", r"\cdot": "×", r"\div": "÷", r"\approx": "≈"},
    **{r"^\circ": "°", r"^{\circ}": "°", r"\degree": "°", r"\$": "$", r"\%": "%", r"\!": "", "{,}": ","},
    **{r"\pi": "π", r"\pm": "±", r"\infty": "∞", r"\le": "≤", r"\leq": "≤", r"\ge": "≥", r"\geq": "≥"},
    **{r"\ne": "≠", r"\neq": "≠", r"\lt": "<", r"\gt": ">", r"\mu": "μ", r"\Omega": "Ω"},
    **{f"\\{name}": f" {name}" for name in ("log", "ln", "exp", "sin", "cos", "tan")},
}

_DATE = re.compile(rf"(?:({MONTH}) ({DAY})|({DAY}) (?:of )?({MONTH}))(?:,? (\d{{4}})\b)?", re.IGNORECASE)
_INITIALS = re.compile(r"(?<![\w.])(?:[A-Z]\. ?){1,5}[A-Z](?:\.|\b)")
_INDEFINITE_ARTICLE = re.compile(r"(?:^An?|\ban?) (?!and\b|or\b)(?=[\"']?[^\W\d]{2})")
_WORDS_IN_BRACKETS = re.compile(r"(?<!\w)\(([^\W\d]{2}[\w .,'-]{0,80}|\w)\)")
_JOINING_HYPHEN = re.compile(r"(?<=[^\W\d]{2})(?:-| - )(?=\w)|(?<=\w)(?:-| - )(?=[^\W\d]{2})")
_SINGLE_IN_BRACES = re.compile(r"(?<=[\^_])\{(\w)\}")
_TOKEN = re.compile(
    r"\d{1,3}(?:,\d{3}){1,30}(?!\d)(?:\.\d+)?|\d+(?:\.\d+)*|(?<![\w.])\.\d+"
    r"|[^\W\d]+(?:[+#-]{1,2}(?![\w(\\+#-]| ?[\d(\\]| \w\b))?"  # with the signs of `C++` and `O-`
    r"|(?<=\d):(?=\d)|!(?==)|(?<=[\d)])!|(?<=\b[kmnr])!|(?<=\b\w)'(?!\w)"
    r"""|[^\w\s.,;:!?"'&—¿¡]"""
)
_WHOLE_NUMBER = re.compile(r"(\d[\d,]*)(?:\.0+)?")


def by_spelling(table: dict[str, str]) -> dict[str, str]:
    """Invert a table: from each meaning's spellings, separated by spaces, to each spelling's meaning."""
    return {spelling: meaning for meaning, spellings in table.items() for spelling in spellings.split()}


def without_thinking(answer: str) -> str:
    """Return what the model said after its reasoning.

    A chat template may supply the opening tag, so a lone closing tag ends reasoning that began with the text. A lone
    opening tag begins reasoning that was cut off.
    """
    answer = answer.rpartition(_FINAL_CHANNEL)[2]
    said: list[str] = []
    is_thinking = False
    position = 0
    for tag in _THINKING_TAG.finditer(answer):
        is_closing = bool(tag[1])
        if is_closing and not is_thinking:
            said.clear()
        elif not is_thinking:
            said.append(answer[position : tag.start()])
        is_thinking = not is_closing
        position = tag.end()
    if not is_thinking:
        said.append(answer[position:])
    return "\n".join(said).strip()


def plain_characters(text: str) -> str:
    """Return the text with ASCII digits, signs and punctuation. NFKC would not do, since it turns 2² into 22."""
    text = _CALCULATOR_NOTE.sub("", text).replace("\r\n", "\n")
    if text.isascii():
        return text
    text = _RAISED.sub(lambda raised: "^{" + raised[0].translate(_LOWERED) + "}", text)
    text = _ATOMS.sub(lambda atoms: unicodedata.normalize("NFKC", atoms[0]), text)
    return text.translate(_CHARACTERS).strip()


def without_layout(passage: str) -> str:
    """Return a passage without Markdown's emphasis, or LaTeX's delimiters and spacing."""
    passage = _ITALICS.sub(r"\2", _EMPHASIS.sub("", passage))
    if "\\" in passage or "$" in passage:
        passage = _BETWEEN_DOLLARS.sub(r"\1\2", _LATEX_LAYOUT.sub("", passage))
        passage = _LATEX_SPACE.sub(" ", _LATEX_GROUPING.sub("", passage))
    return " ".join(passage.split())


def without_markup(passage: str) -> str:
    """Return a passage without its layout, and with LaTeX's text and common symbols as plain characters."""
    passage = without_layout(passage)
    if "\\" not in passage and "{" not in passage:
        return passage
    for _ in range(2):  # as in \boxed{\text{B}}
        passage = _LATEX_TEXT.sub(r" \1", passage)
    passage = _LATEX_SYMBOL.sub(lambda symbol: _SYMBOLS.get(symbol[0], symbol[0]), passage)
    return " ".join(_LATEX_SHORT_FRACTION.sub(r"\\frac{\1\2}{\3\4}", passage).split())


def _iso_date(date: re.Match[str]) -> str:
    """Return a match of `_DATE` as YYYY-MM-DD, or as -MM-DD if it has no year."""
    month = MONTHS.index((date[1] or date[4])[:3].casefold().replace("ı", "i")) + 1
    day = int((date[2] or date[3]).casefold().rstrip("stndrh"))
    return f"{date[5] or ''}-{month:02}-{day:02}"


def words(text: str) -> list[str]:
    """Return the words, numbers and symbols of a text, without its case, articles and the punctuation of prose.

    Signs, operators and brackets stay, since `A+` is not `A-` and `(1, 2)` is not `[1, 2]`.
    """
    if len(text) > 2 and text[0] == text[-1] == "'":
        text = text[1:-1]
    if len(text) <= LONGEST_PASSAGE:
        text = _DATE.sub(_iso_date, without_markup(unicodedata.normalize("NFC", text)))
    plain = _INITIALS.sub(lambda initials: initials[0].replace(".", "").replace(" ", "") + " ", _EMPHASIS.sub("", text))
    plain = _WORDS_IN_BRACKETS.sub(r" \1 ", _INDEFINITE_ARTICLE.sub("", plain))
    plain = _SINGLE_IN_BRACES.sub(r"\1", _JOINING_HYPHEN.sub(" ", plain))
    tokens = []
    for token in _TOKEN.findall(plain.casefold()):
        whole_number = token[0].isdigit() and _WHOLE_NUMBER.fullmatch(token)
        tokens.append(whole_number[1].replace(",", "") if whole_number else token)
    return [token for token in tokens if token not in ("the", "and")] or text.casefold().split()
