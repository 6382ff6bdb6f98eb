"""The letter that an answer to a multiple-choice question chooses."""

import re

from router_heads.features.answers.spelling import LONGEST_PASSAGE, without_markup
from router_heads.features.answers.statements import (
    EXPLANATION,
    NOT_ASSERTED,
    OR,
    PERHAPS,
    UNCLEAR,
    Unclear,
    first_sentence,
    last_sentences,
)

_FILLERS = (
    r"(?i:(?:(?:the )?(?:option|choice|answer|letter)|either|both|also|it|it's|is|be|most|likely|probably"
    r"|clearly|definitely"
    r"|therefore|thus|indeed|actually|still|of course|obviously|la|el|a letra|letra|opción|вариант)[ ,:]{1,2}"
    r"|选项){0,4}"
)
# A letter is English, an initial or a symbol unless what follows shows that it stands alone.
_STANDS_ALONE = (
    r"(?=$|[)\]}>:,;!?\"]|'(?!\w)|\.(?!\w| ?[A-Z]\.)|/[A-Z]\b| \(| ?—| - (?!\d|\w\b)| ?[^\x00-\u2e7f]"
    r"| (?:because|since|as|which|and|but|so|for|given th\w+|due to|based on|here|with|then|rather|instead"
    r"|though|although|&|/)(?![\w-])"
    rf"| is (?:the )?(?:correct|right|best|answer)\b(?! (?:only|if|when))| {OR})"
)
_LETTER = (
    rf"[\"'(\[{{< ]{{0,3}}(?!I, (?!because|since))(?:([A-Z]){_STANDS_ALONE}|([B-HJ])(?= [A-Z\d\"$][\w,.])"
    r"|([a-j])(?=$|[)\]\"']|[.,](?: |$)| (?:because|since|or)\b))"
)
_OPENING_LETTER = re.compile(_FILLERS + _LETTER)
_NAMED_LETTER = (
    r"[\"'(\[ ]{0,3}(?<![A-Za-z])([A-Z]|(?<!\w')[a-z](?=[),'\"\]}]|\.(?!\w)|$))(?!'?[A-Za-z])(?!(?<=[AI]) (?!is"
    r"|or|and)[a-z])"
)
_NEXT_IN_A_LIST = re.compile(
    rf"[\"')\] ]{{0,3}}(?:[,/&;]|, and|and|und|et|y|и|和|と|as well as) ?{_FILLERS}{_NAMED_LETTER}"
    r"(?![)\]]? (?:is|are|was|would|does|do|has|fails|and [A-J]\)? are) (?!also|correct|right|both))"
)
_ALTERNATIVE = re.compile(
    rf"(?i:{OR}|{PERHAPS})[ ,]{{0,2}}{_FILLERS}{_NAMED_LETTER}"
    r"|\b([A-J])\)? (?:(?:is|could|might|may|would|seems) (?:be )?(?:also|equally)|also) (?!\w* ?(?:wrong"
    r"|incorrect|not))"
    r"|\b([A-J])\)? (?:is|could be|might be) (?:possible|plausible|correct too|right too)"
    r"|(?:\band|/) \(([A-J])\)(?! (?:is|are)\b)|\band ([B-J])\) "
)
_RULING_OUT = re.compile(r"\b(?:not|neither|nor|rather than|instead of|unlike|than)\b|n't\b", re.IGNORECASE)
_NEXT_SENTENCE = re.compile(
    r"[.!] (?!(?i:or|but|maybe|perhaps|possibly|alternatively|however|(?:it )?(?:could|might))\b)"
)
_REJECTED = re.compile(
    r"[\"')\]]{0,2}(?:(?:(?!because|since)[^.,;!]){0,40}? (?:is|are|seems)| ?[-:—]) (?:clearly |also )?(?:wrong"
    r"|incorrect|not (?:the |a )?"
    r"(?:correct|right|answer|it|best|valid))\b|[\"')\]]{0,2} (?:is not|isn't|cannot|can't|is false"
    r"|can be (?:ruled|elim))"
    r"|[\"')\]]{0,2}\?|\)?(?:,? (?:and |or )?\(?[A-J]\)?){1,9} are\b"
)
_CHOOSING = re.compile(
    r"\b(?:I(?:'d|'ll| would| will| must)? (?:choose|pick|select|say|guess|go with|go for|chose|think|believe)"
    r"|(?:going|go) with|it's|it is|(?:it|that|this) (?:must|should|would|has to) be|that's|left with"
    r"|leaves(?: us with)?"
    r"|(?:corresponds?|corresponding) to|matches|which is(?= option| choice)|make that|(?:correct|right) (?:one"
    r"|letter|response) is|richtig ist)[ :]"
    r"|\b(?:solution|result) is |^(?:solution|result|correct|selected):|(?<!answer )(?<!option )\bis (?=\([A-J]\)$)"
    r"|我?选择?|(?:^|, )(?:so|thus|therefore|hence)[,:]? (?=\W?[A-J]\W{0,2}$)",
    re.IGNORECASE,
)
_CALLED_CORRECT = re.compile(
    r"(?<![\w'])\(?([A-J])(?:\)[^.,;()]{0,60}?)? (?:is|would be|must be) (?:the |my )?"
    r"(?:(?:only |most )?(?:correct|right|best|accurate|appropriate|likely)(?: answer| one| option| choice)?|answer)"
    r"(?=\W*$|[.,!:;]| because| since| as )"
)
_LIST_BEFORE = re.compile(rf"\b[A-J]\)?(?: ?{OR}| and| nor|/) (?:option )?$")
_LISTED = re.compile(r"^[ *#-]{0,6}(?i:option )?\(?([A-Ja-j])(?:[).:*]{1,4}(?:\s|$)| {0,3}$)", re.MULTILINE)
_MARKED = re.compile(r"(?<!\w)\(([A-J])\)|\b(?i:option|choice) ([A-J])\b|\*\*([A-J])(?:\*\*|[.):] )")
_AS_SUBJECT = re.compile(r"(?:\*\*\(?[A-J][.):] [^*\n]{1,80}\*\*|\(?[A-J][.)] [\w ]{1,40}?) (?:is|are|has|have|was)\b")
_AS_PREDICATE = re.compile(r"(?:\b(?:is|are|was|be|as|to)|:)(?: [^,;.]{0,60})? ?\W{0,3}$")
_APPROVAL = re.compile(r"\b(?:correct(?:ly)?|best|accurate(?:ly)?|appropriate|answer|match(?:es)?|fits)\b")
_ENDS_IN_A_NAME = re.compile(r"\bis \W{0,2}([A-Z][\w ]{1,40})\W*$")


def opening_choice(passage: str) -> str | Unclear | None:
    """Return the letter that a passage opens with, or UNCLEAR if it goes on to offer another.

    Return None if it opens with no letter, or rejects that letter.
    """
    passage = without_markup(passage.replace("\n", "! "))
    opening = _OPENING_LETTER.match(passage)
    if not opening:
        return None
    letter = "".join(opening.groups("")).upper()
    rest = passage[opening.end() :]
    if passage[0] in "([{" and re.match(r"[\"']?,", rest):  # the first item of a list
        return UNCLEAR
    if re.match(rf"\W*{OR} (?:{PERHAPS})", rest):
        return UNCLEAR
    if _REJECTED.match(rest):
        return None
    next_sentence = _NEXT_SENTENCE.search(rest, 1 if rest.startswith(".") else 0)  # "B. Paris" goes on
    rest = rest[: next_sentence.start()] if next_sentence else rest
    # Letters that are named in an explanation, or that are ruled out, are not on offer.
    rest = EXPLANATION.split(rest.replace("as well as", "and"), maxsplit=1)[0]
    rest = _RULING_OUT.split(rest, maxsplit=1)[0]
    alternatives = [_NEXT_IN_A_LIST.match(rest), *_ALTERNATIVE.finditer(rest)]
    offered = {"".join(alternative.groups("")).upper() for alternative in alternatives if alternative}
    return letter if offered <= {letter} else UNCLEAR


def _chosen_in_passing(sentence: str) -> str | Unclear | None:
    """Return the letter that a sentence picks, as in "I would go with B" or "B is correct"; UNCLEAR for several."""
    sentence = without_markup(sentence)
    for correct in reversed(list(_CALLED_CORRECT.finditer(sentence))):
        before = sentence[: correct.start()]
        if _LIST_BEFORE.search(before):
            return UNCLEAR
        if not NOT_ASSERTED.search(before.removesuffix("option ")):
            return correct[1]
    for choosing in reversed(list(_CHOOSING.finditer(sentence))):
        before = sentence[: choosing.start()]
        is_asserted = not (NOT_ASSERTED.search(before) or re.search(r"(?:\bnot |n't |不)$", before))
        letter = opening_choice(sentence[choosing.end() :]) if is_asserted else None
        if letter:
            return letter
    return None


def _only_marked_letter(text: str) -> str | None:
    """Return the only letter that the text marks, unless its sentence may be speaking against it.

    A letter is marked by brackets, by bold or by a word such as "option". Among other sentences, one that is about a
    choice ("Option D comes second") may be a mere remark.
    """
    if len({"".join(letters) for letters in _MARKED.findall(text)}) != 1:
        return None
    sentences = last_sentences(text)
    for sentence in sentences:
        marked = _MARKED.search(sentence)
        if marked:
            is_in_doubt = re.search(
                r"(?i)\b(?:wrong|incorrect|eliminat|rul\w+ out|exclud|if\b|but\b|except)|\?", sentence
            )
            before, after = sentence[: marked.start()], sentence[marked.end() :]
            is_about_it = re.search(r" [a-z]", after) and not _AS_PREDICATE.search(before)
            opens_with_it = sentence == sentences[-1] and (len(sentences) == 1 or re.match(r"\W*is the ", after))
            is_a_remark = is_about_it and not (opens_with_it or _APPROVAL.search(sentence))
            if is_in_doubt or is_a_remark or _RULING_OUT.search(sentence) or _ALTERNATIVE.search(sentence):
                return None
            return "".join(marked.groups(""))
    return None


def _opens_with_a_review(text: str, last_sentence: str) -> bool:
    """Return whether a text opens by describing one choice ("A. Mars is small") and goes on to name another."""
    subject = _AS_SUBJECT.match(text)
    if not subject or _APPROVAL.search(first_sentence(text[subject.end() :])):
        return False
    name = _ENDS_IN_A_NAME.search(last_sentence)
    return bool(_MARKED.search(text, subject.end()) or (name and name[1] not in subject[0]))


def unmarked_choice(text: str, *, guess: bool) -> str | Unclear | None:
    """Return the choice of an answer that has no statement such as "the answer is B".

    That is the one that it picks in passing, or opens with, or has alone on its last line. With `guess`, which is for
    answers that are known to be choices, it may also be the only letter that it marks.
    """
    sentences = last_sentences(text)
    for sentence in sentences[: None if guess else 2]:
        letter = _chosen_in_passing(sentence)
        if letter:
            return letter
    if len(sentences) > 1 and _opens_with_a_review(text, sentences[0]):
        return None
    listed_letters = [letter.upper() for letter in _LISTED.findall(text)]
    reviews_the_choices = len(set(listed_letters)) > 1
    first_line, _, other_lines = text[:LONGEST_PASSAGE].partition("\n")
    is_set_apart = len(without_markup(first_line)) <= 3 and other_lines.startswith("\n") and len(listed_letters) > 2
    if is_set_apart or not reviews_the_choices:
        letter = opening_choice(text[:LONGEST_PASSAGE])
        if letter:
            return letter
    last_line = text[-LONGEST_PASSAGE:].rpartition("\n")[2]
    is_alone = len(without_markup(last_line).strip("().")) == 1
    # After a review of the choices, a lone letter is the answer only if some letter is listed a second time.
    only_lists_the_choices = reviews_the_choices and len(listed_letters) == len(set(listed_letters))
    if (is_alone and not only_lists_the_choices) or (guess and len(listed_letters) == 1):
        letter = opening_choice(last_line)
        if letter:
            return letter
    return _only_marked_letter(text) if guess else None
