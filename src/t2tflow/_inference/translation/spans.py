"""Finds the spans of a text that must not change, and gives each a marker for the model to carry.

A *masked* text has one character, `SLOT`, in the place of each span. Splitting it and changing its
case then cannot harm a span. The model sees a *marker* there: a word of its vocabulary that no real
text has, and that training has taught it to copy.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

import regex

from t2tflow._config.text import UNSEGMENTED_SCRIPTS
from t2tflow._records.text_profile import SpanKind

SLOT = "\ufffc"
# These are syllables of Linear B. T2T takes them for letters, so that each marker is one token.
VALUE_MARKERS = "".join(map(chr, range(0x10000, 0x10006)))
OPENING_MARKERS = "".join(map(chr, range(0x10006, 0x10009)))
CLOSING_MARKERS = "".join(map(chr, range(0x10009, 0x1000C)))
MARKERS = VALUE_MARKERS + OPENING_MARKERS + CLOSING_MARKERS

_PRINTF = r"""
    %(?:\d+\$|\([\w.-]+\))?[-+\#0_^']*+(?:\d+|\*(?:\d+\$)?)?+(?:\.(?:\d+|\*(?:\d+\$)?))?+
    (?:<PRI\w+>|(?:hh|ll|[hlLqjztEO]|[IZ](?=[diouxX])|I(?:32|64))?[A-Za-z@])
"""
_ADDRESS_CHARACTER = rf"[^\s<>\"“”«»„()\u3000-\u303f\uff00-\uffef{UNSEGMENTED_SCRIPTS}]"
_FILE_NAME = r"(?:[A-Za-z0-9_.-]*[A-Za-z0-9_])"
_LETTER_OR_DIGIT = rf"[^\W{UNSEGMENTED_SCRIPTS}]"
# At each place the first kind that matches is taken. Every repeat is bounded, possessive or tied to
# the start of a word, so that no text takes quadratic time.
_PATTERNS: dict[str, str] = {
    "fence": r"```(?s:.)*?```",
    "verbatim": r"""
        <(?P<element>code|kbd|pre|samp|script|style)\b[^<>]{0,500}>     # <code>a</code>
          (?:[^<]++|(?!</?(?P=element)\b)<)*+</(?P=element)>
        | <!--(?:(?!<!--|-->)(?s:.))*+-->                               # <!-- a -->
        | <[!?][A-Za-z][^<>]{0,500}>                                    # <!DOCTYPE html>
        | `[^`'\n]{1,200}`                                              # `a b`
    """,
    "tag": r"""</?\w[\w:.-]{0,60}+(?:\s(?:"[^"]{0,2000}"|'[^']{0,2000}'|[^<>]){0,500}+)?/?>""",
    # Markdown's links and bold text.
    "link": r"!?\[(?=[^\[\]\n]{1,300}+\]\([^\s()]{1,500}+\))",
    "link_end": r"\](?<=\[[^\[\]\n]{1,300}\])\([^\s()]{1,500}+\)",
    "bold": r"(?<![\w*])\*\*(?=[^\s*][^*\n]{0,300}+\*\*)",
    "bold_end": r"\*\*(?<=\*\*[^*\n]{0,300}[^\s*]\*\*)",
    "address": rf"""
        (?<!{_LETTER_OR_DIGIT})(?:[A-Za-z][A-Za-z0-9+]{{1,15}}://|www\.|mailto:)
        (?:{_ADDRESS_CHARACTER}|\({_ADDRESS_CHARACTER}{{0,200}}\))+(?<![.,;:!?'’\]*])
        | (?<![A-Za-z0-9_.+-])[A-Za-z0-9_.+-]++@{_LETTER_OR_DIGIT}[\w-]*+(?:\.[A-Za-z0-9-]++)+
    """,  # noqa: RUF001
    "placeholder": rf"""
        %(?:[A-Z_]{{3,40}}+|[a-z]{{5,40}}+)%(?![\w%])                   # %APP%
        | %\#@\w{{1,60}}+@                                              # %#@files@
        | {_PRINTF} | %\ [dif]\b | %%                                   # %s, % d, %%
        | %L?\d+                                                        # %1
        | %<(?=[^\n<]{{0,200}}%>) | %>(?<=%<[^\n<]{{0,200}}%>)          # GCC's quotation marks
        | <%[=-]?\ [^\n]{{0,200}}?%>                                    # <%= name %>
        | (?:\x1b|\\(?:x1b|033|e))\[[\d;]{{0,20}}m                      # a terminal's colour
        | \\[nrt]                                                       # an escaped line break
        | \{{\w*+:(?:[^{{}}\s]{{0,9}}\{{\w*+\}}){{1,2}}[^{{}}\s]{{0,9}}\}}  # {{0:{{width}}}}
        | [$\#%]?\{{\{{[^{{}}\n]{{0,200}}\}}\}}\}}?                     # {{{{ name }}}}
        | [$\#%]?\{{[^{{}}\n]{{0,200}}\}}                               # {{name}}
        | \$[A-Za-z_][A-Za-z0-9_]*+ | \$\(\w++\)                        # $PATH, $(CC)
    """,
    "entity": r"""
        &(?:[A-Za-z]{2,10}\d?\d?|\#\d{1,7}|\#[xX][0-9A-Fa-f]{1,6});     # &amp;
        | (?<![\w&])&(?=[A-Za-z])                                       # the accelerator of &Open
    """,
    "emoji": r"""
        (?:\p{Regional_Indicator} | [\d\#*]\ufe0f?\u20e3
           | \p{Extended_Pictographic}
             [\p{Emoji_Modifier}\ufe0e\ufe0f\U000e0020-\U000e007f]*+\u200d?)++
    """,
    "code": rf"""
        (?<![^\s"'(\[|=>/])(?:--[A-Za-z][A-Za-z0-9_-]*+|-[A-Za-z]\b)    # --dry-run, -f
        | (?<![^\s"'(\[|=>])(?:~|\.\.?)?(?:/{_FILE_NAME})+/?            # /usr/bin, ./run
        | (?<![^\s"'(])\.[a-z]{{3}}{_FILE_NAME}?                        # .gitignore
        | (?<![\w\\])(?:[A-Za-z]:|\\)(?:\\{_FILE_NAME})+\\?             # C:\Users\kim
        | (?<![A-Za-z0-9_])(?:[A-Za-z][A-Za-z0-9_-]{{0,60}}+/){{0,20}}  # config.yaml, src/main.c
          [A-Za-z][A-Za-z0-9_-]{{1,60}}+(?:\.[a-z][A-Za-z0-9_]++|\.[ch]\b(?!\.\w))+
        | (?<![A-Za-z0-9_])[A-Za-z]++(?:\d|_[A-Za-z0-9])[A-Za-z0-9_]*+  # mp3, max_length
    """,
    # In "50%off" the sign belongs to the number, and in "0%o" to the placeholder.
    "number": r"""
        (?:(?<![^\s(>])[-+\u2212])?\p{Sc}?                              # a sign, a currency
        (?:\d{1,3}+(?:[ \xa0]\d{3}\b)++|\d++)(?:[.,:/\u202f-]\d++)*+    # 1 000, 3.14, 12:30
        (?:[ \xa0\u202f]?\p{Sc}(?![\w{(])                               # 5 €
           | [ \xa0\u202f]?%(?![\w%({@*]|<PRI|[-+.\#']+[\w*])           # 50 %
           | %(?=[A-Za-z]{3})                                           # 50%off
           | [A-Za-z]{1,3}\b)?                                          # 5kg
    """,
}
_SPAN = regex.compile(
    "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items()), regex.VERBOSE
)
# Each span has one of these, and most sentences have none.
_SIGN_OF_SPAN = regex.compile(
    r"[\d<`%{$\\&@/_*\]\x1b\p{Extended_Pictographic}\p{Regional_Indicator}\u20e3]|(?<!\w)-|[.:]\w"
)
# The parts of an ICU message, such as `{n, plural, one {# dog} other {# dogs}}`, around its texts.
_ICU_START = r"\{\s*\w+\s*,\s*(?:plural|select|selectordinal)\s*,[^{}]{0,100}\{"
_HAS_ICU = regex.compile(_ICU_START)
_SPAN_IN_ICU = regex.compile(
    rf"(?P<boundary>{_ICU_START}|\}}\s*(?:=\d+|\w+)\s*\{{|\}}\s*\}})|{_SPAN.pattern}|(?P<count>\#)",
    regex.VERBOSE,
)
_KIND_BY_GROUP = {"fence": "boundary", "verbatim": "code", "count": "placeholder"}
_MARKDOWN_GROUPS = ("link", "link_end", "bold", "bold_end")

_TAG_NAME = regex.compile(r"</?([\w:.-]+)")
_CLOSING_TAG = regex.compile(r"</([\w:.-]+)")
# These HTML elements end a sentence.
_BLOCK_ELEMENTS = regex.compile(
    r"address|article|aside|blockquote|body|br|caption|d[dlt]|div|figcaption|figure|footer|form"
    r"|button|label|legend|summary"
    r"|h[1-6r]|head|header|html|li|main|nav|[ou]l|option|p|section|table|tbody|t[dhr]|thead|title"
)
# These are tags even if nothing closes them.
_BARE_TAG = regex.compile(r"(?i)<(?:[abipu]|br|div|em|h[1-6r]|li|[ou]l|span|strong|t[dhr]|wbr)\s*>")
# A placeholder without a name or a number takes the next argument, so these keep their order.
_TAKES_NEXT_ARGUMENT = regex.compile(r"%(?![%<>({]|\d+\$|L?\d+(?![\w.])|$)|\{(?:[:!][^{}]*)?\}")
_NEVER_JOINED = ("tag", "boundary", "term", "line break")
_JOINING_GAP = regex.compile(r"[-/:,.=+x]?")

Kind = SpanKind | Literal["boundary", "line break", "unknown", "term", "emphasis"]
# A program or a browser reads the spans of these kinds.
SYNTAX_KINDS = ("placeholder", "tag", "boundary")


@dataclass(frozen=True, eq=False)
class Span:
    """A part of a text that the model does not translate. Two spans are never equal."""

    text: str
    """What the translation gets."""
    kind: Kind
    opens: str = ""
    """The name of the element that a tag opens. Other spans that come in pairs have a name too."""
    closes: str = ""
    source: str = ""
    """For a glossary's term, the term in the input's language."""
    has_capital: bool = False
    """For a glossary's term, whether it begins with a capital in the input."""

    @property
    def takes_next_argument(self) -> bool:
        """Whether this holds a placeholder, such as %s, whose meaning depends on its order."""
        return self.kind != "term" and bool(_TAKES_NEXT_ARGUMENT.search(self.text))


class Found(NamedTuple):
    """A span, and the part of a text that it stands for."""

    start: int
    end: int
    span: Span


class Masked(NamedTuple):
    """A text that has `SLOT` in the place of each of its spans."""

    text: str
    spans: Sequence[Span] = ()

    def with_spans(self, found: Iterable[Found]) -> "Masked":
        """Return the text with more of it masked. No two parts may overlap, or cover a span."""
        parts: list[str] = []
        spans: list[Span] = []
        earlier = iter(self.spans)
        position = 0
        for start, end, span in sorted(found, key=lambda each: each[:2]):
            parts.append(self.text[position:start])
            spans += [*itertools.islice(earlier, parts[-1].count(SLOT)), span]
            position = end
        return Masked(SLOT.join([*parts, self.text[position:]]), [*spans, *earlier])

    def split(self, offsets: Iterable[int]) -> list["Masked"]:
        """Return the parts before, between and after the ascending `offsets`."""
        spans = iter(self.spans)
        bounds = itertools.pairwise([0, *offsets, len(self.text)])
        parts = (self.text[start:end] for start, end in bounds)
        return [Masked(part, list(itertools.islice(spans, part.count(SLOT)))) for part in parts]

    def offsets(self) -> dict[Span, int]:
        """Return where each span's slot is."""
        slots = (match.start() for match in regex.finditer(SLOT, self.text))
        return dict(zip(self.spans, slots, strict=True))

    def unmasked(self) -> str:
        """Return the text with each span in its place."""
        first, *rest = self.text.split(SLOT)
        return first + "".join(
            span.text + part for span, part in zip(self.spans, rest, strict=True)
        )

    def for_model(self, stand_ins: Mapping[Span, str]) -> str:
        """Return the text with each span's stand-in, which is set off as a word if it is a marker.

        A span whose stand-in is empty is left out, together with a space that it would leave over.
        """
        text, *rest = self.text.split(SLOT)
        for span, after in zip(self.spans, rest, strict=True):
            stand_in = stand_ins[span]
            if span.kind == "line break":
                text += " "
            elif not stand_in and not after[:1].isalnum():
                text = text.rstrip(" ")
            for part in (stand_in, after):
                ends = text[-1:] + part[:1]
                touches = len(ends) == 2 and ends.isalnum()
                if touches and (not stand_in or any(end in MARKERS for end in ends)):
                    text += " "
                text += part
        return text.strip()


def find_spans(text: str, kinds: Collection[SpanKind]) -> list[Found]:
    """Return the spans of the given kinds in `text`, in their order."""
    if not _SIGN_OF_SPAN.search(text):
        return []
    pattern = _SPAN_IN_ICU if _HAS_ICU.search(text) else _SPAN
    closed = {name.lower() for name in _CLOSING_TAG.findall(text)}
    found = []
    position = 0
    while match := pattern.search(text, position):
        span = _make_span(match, closed)
        # What only looks like a tag may have a placeholder inside.
        position = match.end() if span else match.start() + 1
        if span and (span.kind in kinds or (span.kind == "boundary" and "tag" in kinds)):
            found.append(Found(match.start(), match.end(), span))
    return found


def _make_span(match: regex.Match[str], closed: Collection[str]) -> Span | None:
    """Return the span for a match of `_SPAN`, or None if it only looks like a tag."""
    group = str(match.lastgroup)
    if group == "tag":
        return _tag_span(match[0], closed)
    if group in _MARKDOWN_GROUPS:
        name, _, is_end = group.partition("_")
        return Span(match[0], "tag", closes=name) if is_end else Span(match[0], "tag", opens=name)
    return Span(match[0], cast(Kind, _KIND_BY_GROUP.get(group, group)))


def _tag_span(text: str, closed: Collection[str]) -> Span | None:
    """Return the span for a tag, or None for words in angle brackets, such as `<file name>`.

    `closed` has the names of the elements that have a closing tag in the same text.
    """
    name = _TAG_NAME.findall(text)[0].lower()
    is_empty = text.endswith("/>")
    if not (name in closed or is_empty or "=" in text or _BARE_TAG.fullmatch(text)):
        return None
    if _BLOCK_ELEMENTS.fullmatch(name):
        return Span(text, "boundary")
    if text.startswith("</"):
        return Span(text, "tag", closes=name)
    return Span(text, "tag", opens=name if name in closed and not is_empty else "")


def join_adjacent(text: str, found: Iterable[Found]) -> Iterator[Found]:
    """Yield the spans of `text`, joining those that touch or nearly do, as in `%s:%d`.

    Tags stay apart, since each has a partner.
    """
    groups: list[list[Found]] = []
    for each in found:
        last = groups[-1][-1] if groups else None
        is_joinable = last and {last.span.kind, each.span.kind}.isdisjoint(_NEVER_JOINED)
        if last and is_joinable and _JOINING_GAP.fullmatch(text, last.end, each.start):
            groups[-1].append(each)
        else:
            groups.append([each])
    for first, *rest in groups:
        if not rest:
            yield first
            continue
        kinds = [each.span.kind for each in (first, *rest)]
        kind = min(kinds, key=lambda kind: (kind != "placeholder", kind == "unknown"))
        yield Found(first.start, rest[-1].end, Span(text[first.start : rest[-1].end], kind))


def pair_tags(spans: Iterable[Span]) -> dict[Span, Span]:
    """Map each opening tag to its closing tag, where the two enclose only whole elements."""
    pairs = {}
    opened: list[Span] = []
    for span in spans:
        if span.opens:
            opened.append(span)
        elif span.closes and opened and opened[-1].opens == span.closes:
            pairs[opened.pop()] = span
        elif span.closes:
            opened.clear()
    return pairs


def assign_markers(spans: Sequence[Span]) -> dict[Span, str]:
    """Return the marker of each span. They are used in order, and again once they run out."""
    pairs = pair_tags(spans)
    values = itertools.cycle(VALUE_MARKERS)
    brackets = itertools.cycle(zip(OPENING_MARKERS, CLOSING_MARKERS, strict=True))
    markers: dict[Span, str] = {}
    for span in spans:
        if span in pairs:
            markers[span], markers[pairs[span]] = next(brackets)
        elif span not in markers:
            markers[span] = next(values)
    return markers
