"""Splits a masked text into lines, sentences and clauses, and what stands between them."""

import regex
import sentencex

from t2tflow._inference.translation.spans import SLOT, Found, Masked, Span, pair_tags

_LINE_BREAKS = r"\n\r\v\f\x85\u2028\u2029"
# A line break, a tab or a wide space with the white space around it, or the bullet of a list.
_GAP = regex.compile(rf"(?:\A\s*+|(?=\s*?[{_LINE_BREAKS}\t]|\s{{3}})\s++)(?:[-*•>\#]++ ++)?|\s++")
_SEPARATING = regex.compile(rf"[{_LINE_BREAKS}\t\S]|\s{{3}}")
# No sentence ends with one of these words of English, German, French or Spanish.
_LEADING_ON = (
    "a|an|and|by|for|from|of|or|the|with|der|die|eine|für|oder|und|von|de|et|la|le|les|el|y"
)
# A long line that ends within a sentence, as in an e-mail or a program's help.
_WRAPPED_LINE = regex.compile(
    rf"""(?<=[^\n]{{39}}[\w,])
    (?:\r?\n\ *+(?=\p{{Ll}}) | (?<=,|\ (?:{_LEADING_ON}))\r?\n\ *+(?=\p{{L}}|[<%{{]))""",
    regex.VERBOSE,
)
# The segmenter never splits within these, although a quotation may have many sentences.
_BRACKETS = "\"'“”‘’„‚«»‹›()[]「」『』（）"  # noqa: RUF001
_WITHOUT_BRACKETS = str.maketrans(dict.fromkeys(_BRACKETS, " "))
_CLOSING_BRACKETS = "\"'“”‘’«»‹›)]」』）"  # noqa: RUF001
_SENTENCE_END_WITHIN = regex.compile(r"\p{Sentence_Terminal}[^\p{Sentence_Terminal}]")
_AFTER_STOP = regex.compile(
    rf"(?<=\p{{Sentence_Terminal}}[{regex.escape(_CLOSING_BRACKETS)}{SLOT}]{{0,9}})"
)
# This matches between two sentences, as in "it runs.A dog", and not in a name such as "Foo.Bar".
_MISSING_SPACE = regex.compile(r"(?<= \p{Ll}{2,30}[.!?])\p{Lu}[\p{Ll} ]")
_NEXT_CHARACTER = regex.compile(r"\s*+\(?(.)", regex.DOTALL)
_BRACKETS_WITHIN_SENTENCE = regex.compile(rf"(?<=[\w{SLOT}] )\([^()]{{1,200}}\)")
# These abbreviations stand before a number, and the segmenter knows only some of them.
_BEFORE_NUMBER = regex.compile(
    rf"(?i)(?<=\b(?:approx|avg|ca|est|excl|ext|fig|incl|max|min|nr|pp?|rev|tel|ver|vol)\.) {SLOT}"
)
_ENCLOSING_MARKS = (regex.compile(r'["“”„«»]'), regex.compile(r"[()]"))
# The places to split a sentence that is too long, from the best to the worst.
_WEAKER_BOUNDARIES = (
    regex.compile(r"(?r)[;:] | [–—] |[；：]"),  # noqa: RUF001
    regex.compile(r"(?r), |[，、،]"),  # noqa: RUF001
    regex.compile(r"(?r)\s"),
)


def find_wrapped_lines(text: str) -> list[Found]:
    """Return the line breaks that lie within a sentence."""
    matches = _WRAPPED_LINE.finditer(text) if "\n" in text else ()
    return [Found(*match.span(), Span(match[0], "line break")) for match in matches]


def split_lines(text: Masked) -> list[Masked]:
    """Split at both ends of each line break, tab, wide space, bullet and block-level tag."""
    offsets = {
        offset
        for gap in _GAP.finditer(text.text)
        if _SEPARATING.search(gap[0])
        for offset in gap.span()
    }
    for span, offset in text.offsets().items():
        if span.kind == "boundary":
            offsets |= {offset, offset + 1}
    return text.split(sorted(offsets))


def split_sentences(line: Masked, language: str) -> list[Masked]:
    """Return the sentences of a line. The space between two goes with the second."""
    text = line.text
    if not _SENTENCE_END_WITHIN.search(text):
        return [line]
    spans = {offset: span for span, offset in line.offsets().items()}
    visible = list(text.translate(_WITHOUT_BRACKETS))
    for offset, span in spans.items():
        if span.kind == "tag" or _AFTER_STOP.match(text, offset):
            visible[offset] = " "
        elif span.kind == "number":
            # The segmenter has rules for numbers, such as the German "am 3. Mai".
            visible[offset] = "1"
    # A lone surrogate becomes one question mark, so the offsets stay the same.
    sentences = sentencex.get_sentence_boundaries(
        language, "".join(visible).encode(errors="replace").decode()
    )

    in_brackets = {
        offset
        for match in _BRACKETS_WITHIN_SENTENCE.finditer(text)
        for offset in range(*match.span())
    }
    ends = set()
    for sentence in sentences[:-1]:
        end = stop = sentence["start_index"] + len(sentence["text"].rstrip())
        while end < len(text) and (
            text[end] in _CLOSING_BRACKETS or (end in spans and not spans[end].opens)
        ):
            end += 1
        if end not in in_brackets and _is_sentence_end(text, stop, end):
            ends.add(end)
    return line.split(sorted(ends))


def _is_sentence_end(text: str, stop: int, end: int) -> bool:
    """Return True if a sentence ends where the segmenter says.

    Its final stop ends at `stop`, and the closing brackets and spans after that at `end`.
    """
    following = _NEXT_CHARACTER.match(text, end)
    if not following or _BEFORE_NUMBER.match(text, stop):
        return False
    # A sign that says "Stop!" may stand in the middle of a sentence.
    if end > stop and following[1].islower():
        return False
    return (
        text[end].isspace()
        or SLOT in text[stop : end + 1]
        or not text[stop - 1].isascii()
        or bool(_MISSING_SPACE.match(text, end))
    )


def split_to_fit(sentence: Masked, max_length: int) -> list[Masked]:
    """Split a sentence into parts of at most `max_length` characters, at clauses if it can."""
    text = sentence.text
    offsets = [0]
    while len(text) - offsets[-1] > max_length:
        start = offsets[-1]
        # Parts of about the same length leave no scrap at the end.
        limit = start + min(max_length, 2 * (len(text) - start) // 3 + 1)
        earliest = start + (limit - start) // 3
        matches = (pattern.search(text, earliest, limit) for pattern in _WEAKER_BOUNDARIES)
        offsets.append(next((match.end() for match in matches if match), limit))
    return sentence.split(offsets[1:])


def peel(sentence: Masked) -> list[Masked]:
    """Return what precedes a sentence's words, the part to translate, and what follows it.

    White space, symbols, tags and enclosing quotation marks at the two ends, and all spans after
    the final stop, stay where they are, without the model.
    """
    text = sentence.text
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    if sentence.spans:
        offsets = sentence.offsets()
        loose = {
            offset
            for span, offset in offsets.items()
            if _is_decoration(span) or _AFTER_STOP.match(text, offset)
        }
        inner = [n for n in range(start, end) if n not in loose and not text[n].isspace()]
        start, end = (inner[0], inner[-1] + 1) if inner else (0, 0)
        # Pairs come innermost first, so an element that is taken back in brings its parents along.
        for opening, closing in pair_tags(sentence.spans).items():
            first, last = offsets[opening], offsets[closing]
            if (start <= first < end) != (start <= last < end):
                start, end = min(start, first), max(end, last + 1)
    for marks in _ENCLOSING_MARKS:
        is_outer = end - start > 2 and not marks.search(text, start + 1, end - 1)
        if is_outer and marks.match(text, start) and not text[start + 1].isspace():
            start += 1
        # The bracket of a smiley encloses nothing.
        if is_outer and marks.match(text, end - 1) and text[end - 2] not in " :;-":
            end -= 1
    return sentence.split([min(start, end), end])


def _is_decoration(span: Span) -> bool:
    """Return True for a span that plays no part in a sentence's grammar."""
    if span.kind == "unknown":
        return not any(map(str.isalnum, span.text))
    return span.kind in ("emoji", "boundary", "line break") or bool(span.opens or span.closes)


def count_sentences(text: str, language: str) -> int:
    """Return the number of sentences in a plain text, not counting parts without a letter."""
    sentences = split_sentences(Masked(text.replace(SLOT, " ")), language)
    return sum(any(map(str.isalpha, sentence.text)) for sentence in sentences)
