"""What a translation tool marks as unconfirmed, rejected or deleted is never an example."""

import pytest
from saving import read, read_all, saved

from t2tflow.errors import InputError

NAMESPACES = 'xmlns:sdl="http://sdl.com/FileTypes/SdlXliff/1.0" xmlns:mq="MQXliff"'
PHRASE = 'xmlns:m="http://www.memsource.com/mxlf/2.0"'
KEPT, MARKED = ("Open it", "Öffnen"), ("Shut it", "Schließen")


def xliff(*units):
    file = '<file source-language="en" target-language="de">'
    return f"<xliff {NAMESPACES}>{file}{''.join(units)}</file></xliff>"


def unit(pair=MARKED, on_unit="", on_target=""):
    sides = f"<source>{pair[0]}</source><target {on_target}>{pair[1]}</target>"
    return f"<trans-unit {on_unit}>{sides}</trans-unit>"


def trados(attributes):
    ids = ("1", "2_x0020_a")
    source, target = (
        "".join(
            f'<mrk mtype="seg" mid="{n}">{pair[side]}</mrk>'
            for n, pair in zip(ids, (KEPT, MARKED), strict=True)
        )
        for side in (0, 1)
    )
    marks = f'<sdl:seg id="1" conf="Translated"/><sdl:seg id="2 a" {attributes}/>'
    return xliff(
        f"<trans-unit><seg-source>{source}</seg-source><target>{target}</target>"
        f"<sdl:seg-defs>{marks}</sdl:seg-defs></trans-unit>"
    )


def on_unit(attributes):
    return xliff(unit(KEPT), unit(on_unit=attributes))


def on_target(attributes):
    return xliff(unit(KEPT), unit(on_target=attributes))


def xliff_2(attributes):
    segment = "<segment {}><source>{}</source><target>{}</target></segment>"
    return xliff(f"<unit>{segment.format('', *KEPT)}{segment.format(attributes, *MARKED)}</unit>")


def tmx(level):
    tu = '<tu>{}<tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>'
    status = f'<prop type="x-ConfirmationLevel">{level}</prop>'
    return f"<tmx><body>{tu.format('', *KEPT)}{tu.format(status, *MARKED)}</body></tmx>"


UNFIT = [
    *(trados(f'conf="{c}"') for c in ("Draft", "RejectedTranslation", "RejectedSignOff")),
    trados('origin="source"'),
    *(on_unit(f'mq:status="{s}"') for s in ("PartiallyEdited", "PreTranslated", "Rejected")),
    on_unit(f'{PHRASE} m:confirmed="0"'),
    on_unit('approved="no"'),
    *(on_target(f'state="{s}"') for s in ("needs-review-translation", "rejected", "x-draft")),
    on_target('state="translated" state-qualifier="rejected-inaccurate"'),
    on_target('state-qualifier="mt-suggestion"'),
    xliff_2('state="initial"'),
    xliff_2('state="translated" subState="tool:rejected"'),
    *map(tmx, ("Draft", "RejectedSignOff")),
]
FIT = [
    *(trados(f'conf="{c}"') for c in ("ApprovedTranslation", "ApprovedSignOff")),
    *(
        on_unit(f'mq:status="{s}"')
        for s in ("ManuallyConfirmed", "Reviewer1Confirmed", "Proofread")
    ),
    on_unit(f'{PHRASE} m:confirmed="2"'),
    # Weblate writes this for every translation in a project without reviews.
    xliff(unit(KEPT), unit(on_unit='approved="no"', on_target='state="translated"')),
    on_target('state="final" state-qualifier="fuzzy-match"'),
    xliff_2('state="translated"'),
    *map(tmx, ("Translated", "Unspecified")),
]


@pytest.mark.parametrize("content", UNFIT, ids=range(len(UNFIT)))
def test_an_unconfirmed_translation_is_ignored_and_counted(tmp_path, content):
    examples, (warning,) = read_all(saved(tmp_path / "a.xml", content))
    assert examples == [KEPT] and "1 row marked as unconfirmed" in warning


@pytest.mark.parametrize("content", FIT, ids=range(len(FIT)))
def test_a_confirmed_translation_is_used(tmp_path, content):
    assert read_all(saved(tmp_path / "a.xml", content)) == ([KEPT, MARKED], [])


def test_a_file_without_a_confirmed_translation_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"only rows marked as unconfirmed(?s:.*)Confirm"):
        read(saved(tmp_path / "a.xlf", xliff(unit(on_unit='mq:status="PreTranslated"'))))


@pytest.mark.parametrize(
    ("deleted", "added"),
    [
        ('mtype="x-sdl-deleted"', 'mtype="x-sdl-added"'),
        ('mtype="x-sdl-feedback-deleted"', 'mtype="x-sdl-feedback-added"'),
        ('mtype="x-mq-tc" mq:tctype="del"', 'mtype="x-mq-tc" mq:tctype="ins"'),
    ],
)
def test_tracked_changes_are_applied(tmp_path, deleted, added):
    target = f"<mrk {deleted}>Schließ</mrk><mrk {added}>Öffn</mrk>en"
    assert read(saved(tmp_path / "a.xlf", xliff(unit(("Open it", target))))) == [KEPT]


def test_the_formatting_codes_of_phrase_are_read_as_tags(tmp_path):
    pair = ("{1>Open&lt;1} it", "{b>Öffnen&lt;b}")
    assert read(saved(tmp_path / "a.mxliff", xliff(unit(pair, PHRASE)))) == [
        ("<g1>Open</g1> it", "<b>Öffnen</b>")
    ]


@pytest.mark.parametrize(
    ("kind", "value"), [("administrativeStatus", "deprecatedTerm-admn-sts"), ("forbidden", "true")]
)
def test_a_deprecated_term_gives_way_to_the_next(tmp_path, kind, value):
    bad = f'<tig><term>Aufmachen</term><termNote type="{kind}">{value}</termNote></tig>'
    good = '<tig><term>Öffnen</term><termNote type="forbidden">false</termNote></tig>'
    entry = (
        '<langSet xml:lang="en"><tig><term>Open it</term></tig></langSet>'
        f'<langSet xml:lang="de">{bad}{good}</langSet>'
    )
    file = saved(tmp_path / "a.tbx", f"<martif><termEntry>{entry}</termEntry></martif>")
    examples, (warning,) = read_all(file)
    assert examples == [KEPT] and "1 row marked as unconfirmed, rejected or deprecated" in warning
