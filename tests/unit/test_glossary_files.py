"""Tests of reading a glossary, in the forms that people save one."""

import pytest
from stand_ins.translator import translating

from t2tflow._data.readers.glossary import read_glossary
from t2tflow.errors import InputError

ENTRIES = [("dog", "Hund"), ("street corner", "Straßenecke"), ("cat", "Kätzchen")]
ENGLISH = translating(words=["a", "dog", "cat", "street", "corner"]).handler.data


def entries(tmp_path, content, name="terms.csv", data=ENGLISH):
    file = tmp_path / name
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_glossary(file).entries_for(data)


def table(separator=",", header="", ending="\n"):
    return ending.join(filter(None, [header, *map(separator.join, ENTRIES)])) + ending


def term_base(*languages):
    columns = {"en": 0, "de": 1, "fr": 1}
    concepts = "".join(
        "<termEntry>"
        + "".join(
            f'<langSet xml:lang="{code}"><tig><term>{entry[columns[code]]}</term></tig></langSet>'
            for code in languages
        )
        + "</termEntry>"
        for entry in ENTRIES
    )
    return f"<martif><text><body>{concepts}</body></text></martif>"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("terms.csv", table()),
        ("terms.csv", table(";", "English;Deutsch", "\r\n").encode("utf-8-sig")),
        ("terms.csv", table(", ", "Source term, Target term")),
        ("terms.csv", table(header="en-US,de-DE") + "\n,\nhorse,\n" + table()),
        ("terms.tsv", table("\t", "term\ttranslation")),
        ("terms.txt", table("\t").encode("utf-16")),
        ("terms.csv", table(header="en,de,comment", ending=",a note\n").replace(",a note", "", 1)),
        ("terms.csv", "de,en\n" + "".join(f"{target},{source}\n" for source, target in ENTRIES)),
        ("terms.csv", "target,source\n" + "".join(f"{t},{s}\n" for s, t in ENTRIES)),
        ("terms.csv", table() + "Acme,\n" * 4),
        ("terms.csv", "source,target,note\n" + table(ending=",\n").replace(",\n", ",a pet\n", 1)),
        ("terms.csv", "id,en,de\n" + "".join(f"7,{s},{t}\n" for s, t in ENTRIES)),
        ("terms.tbx", term_base("en", "de")),
        ("terms.tbx", term_base("de", "en")),
    ],
)
def test_each_way_of_saving_gives_the_same_entries(tmp_path, name, content):
    assert entries(tmp_path, content, name) == ENTRIES


@pytest.mark.parametrize("first", [("German", "Deutsch"), ("text", "Text"), ("AI", "KI")])
def test_a_first_row_of_terms_is_not_taken_for_a_header(tmp_path, first):
    assert entries(tmp_path, table(header=",".join(first))) == [first, *ENTRIES]


def test_the_languages_of_a_term_base_decide_for_a_script_without_case(tmp_path):
    chinese = ENGLISH.model_copy(update={"language": "zh", "words": []})
    content = term_base("en", "de").replace('"de"', '"zh-CN"')
    assert entries(tmp_path, content, "terms.tbx", chinese) == [each[::-1] for each in ENTRIES]


def test_a_single_entry_is_a_glossary(tmp_path):
    assert entries(tmp_path, "dog\tHund", "terms.txt") == [("dog", "Hund")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("terms.csv", "", "no term"),
        ("terms.txt", "dog\ncat\n", "no term"),
        ("terms.json", '{"dog": "Hund", "cat": "Katze"}', "no fields"),
        ("terms.csv", "en,de,fr\ndog,Hund,chien\n", "languages en, de, fr"),
        ("terms.csv", "dog,Hund,noun\ncat,Katze,noun\n", "more columns"),
        ("terms.csv", table() + "yes, sir,jawohl\n", "Line 4"),
        ("terms.csv", table() + "dog,Köter\n", "both as 'Hund' and as 'Köter'"),
        ("terms.csv", "Hund,dog\nKatze,cat\nEcke,corner\n", "second column"),
        ("terms.tbx", term_base("en", "de", "fr"), "languages en, de, fr"),
    ],
)
def test_a_file_that_is_no_clear_glossary_is_refused(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        entries(tmp_path, content, name)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not a file"):
        read_glossary(tmp_path / "terms.csv")
