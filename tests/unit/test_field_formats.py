"""Tests for reading the file formats of translation tools, shared tasks and chat datasets."""

import gzip
import json
from xml.sax.saxutils import escape

import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saving import read, read_all, saved, settled

from t2tflow._data.readers import input_file, json_records
from t2tflow._data.readers.reading import ExampleReader
from t2tflow._inference.translation.spans import SLOT, Masked, find_spans
from t2tflow.errors import InputError

PAIRS = [("Open the door", "Mach die Tür auf"), ("Salt & pepper", "Salz & Pfeffer")]
XLIFF_1 = '<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2">{}</xliff>'
FILE = '<file source-language="en" target-language="de"><body>{}</body></file>'
# Each value holds a template for the document and a template for one translation unit.
XML = {
    "tmx": (
        '<!DOCTYPE tmx SYSTEM "tmx14.dtd"><tmx><header srclang="EN"/><body>{}</body></tmx>',
        '<tu><tuv xml:lang="de"><note>n</note><seg>{1}</seg></tuv>'
        '<tuv xml:lang="en-US"><seg>{0}</seg></tuv></tu>',
    ),
    "tmx 1.1": (
        '<tmx><header srclang="*all*"/><body>{}</body></tmx>',
        '<tu><tuv lang="EN"><seg>{0}</seg></tuv><tuv lang="DE"><seg>{1}</seg></tuv></tu>',
    ),
    "xliff 1": (
        XLIFF_1.format(FILE.format("<group>{}</group>")),
        "<trans-unit><source>{0}</source><target>{1}</target>"
        "<alt-trans><target>another</target></alt-trans></trans-unit>",
    ),
    "xliff 2": (
        '<x:xliff xmlns:x="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="de">'
        "<x:file>{}</x:file></x:xliff>",
        "<x:unit><x:segment><x:source>{0}</x:source><x:target>{1}</x:target></x:segment>"
        "<x:ignorable><x:source>.</x:source></x:ignorable></x:unit>",
    ),
    "tbx": (
        '<martif xml:lang="en"><text><body>{}</body></text></martif>',
        '<termEntry><langSet xml:lang="de"><tig><term>{1}</term></tig></langSet>'
        '<langSet xml:lang="en"><ntig><termGrp><term>{0}</term></termGrp></ntig></langSet>'
        "</termEntry>",
    ),
    "qt": (
        '<!DOCTYPE TS><TS language="de_DE"><context><name>Main</name>{}</context></TS>',
        "<message><source>{0}</source><translation><numerusform>{1}</numerusform>"
        "<numerusform>more</numerusform></translation></message>",
    ),
    "wmt": (
        '<dataset id="news"><collection>{}</collection></dataset>',
        '<doc><src lang="en"><p><seg id="1">{0}</seg></p></src>'
        '<hyp lang="de"><p><seg id="1">wrong</seg></p></hyp>'
        '<ref lang="de"><p><seg id="1">{1}</seg></p></ref></doc>',
    ),
}


def document(kind, pairs, encoding="UTF-8", between="\n"):
    whole, unit = XML[kind]
    units = between.join(unit.format(*map(escape, pair)) for pair in pairs)
    return f'<?xml version="1.0" encoding="{encoding}"?>{between}<!-- <a> -->{whole.format(units)}'


def tmx(*units):
    tuv = '<tuv xml:lang="{}"><seg>{}</seg></tuv>'
    body = ("".join(tuv.format(*text) for text in unit.items()) for unit in units)
    return "<tmx><header srclang='en'/><body>\n{}</body></tmx>".format(
        "".join(f"<tu>{unit}</tu>\n" for unit in body)
    )


texts = st.text("aé語🙂 <>&\"'\n\t{", min_size=1, max_size=12).map(str.strip).filter(bool)


@settings(max_examples=60)
@given(
    kind=st.sampled_from(list(XML)),
    pairs=st.lists(st.tuples(texts, texts), min_size=1, max_size=4),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gb18030"]),
    between=st.sampled_from(["", "\r\n\t"]),
    pack=st.sampled_from([bytes, gzip.compress]),
)
def test_translation_files_round_trip(tmp_path_factory, kind, pairs, encoding, between, pack):
    text = document(kind, [*PAIRS, *pairs], encoding, between)
    file = saved(tmp_path_factory.getbasetemp() / "pairs", pack(text.encode(encoding)))
    assert read_all(file) == ([*PAIRS, *pairs], [])


@pytest.mark.parametrize("kind", XML)
def test_xml_formats_are_read_across_chunks_and_in_either_direction(tmp_path, kind):
    pairs = [(f"door {n} " * 9, f"Tür {n}") for n in range(600)]
    # The file is UTF-8 but still declares UTF-16, as after saving it in an editor.
    file = saved(tmp_path / "a.xml", "\n" + document(kind, pairs, "UTF-16", ""))
    assert settled(file).task == "translate"
    assert read(file, input_column="DE") == [(b, a.strip()) for a, b in pairs]


def test_files_in_different_formats_combine_into_one_dataset(tmp_path):
    catalogue = 'msgid ""\nmsgstr "Language: de\\n"\nmsgid "{}"\nmsgstr "{}"'.format(*PAIRS[0])
    files = [saved(tmp_path / kind, document(kind, PAIRS[:1])) for kind in XML]
    files.append(saved(tmp_path / "de.po", catalogue))
    assert read_all(*files[1:], files[0]) == read_all(*files[::-1]) == (PAIRS[:1] * 8, [])


def test_options_choose_among_more_than_two_languages(tmp_path):
    three = {"fr": "porte", "en": "door", "id": "pintu"}
    file = saved(tmp_path / "a.tmx", tmx(three, {"en": "salt", "fr": "sel"}))
    for options in ({}, {"input_column": "fr"}, {"target_column": "en"}):
        with pytest.raises(InputError, match=r"which pair(?s:.*)1\. en(?s:.*)--target-column"):
            read(file, **options)
    assert read(file, target_column="fr") == [("door", "porte"), ("salt", "sel")]
    examples, (warning,) = read_all(file, input_column="id", target_column="fr")
    assert examples == [("pintu", "porte")] and "--target-column): line 3 " in warning


def test_language_is_found_late_in_a_file_and_regional_variants_stay_distinct(tmp_path):
    early = [{"en": "tea", "zh-CN": "茶"}] * 1100
    file = saved(tmp_path / "a.tmx", tmx(*early, {"en": "door", "ZH_tw": "門"}))
    assert read(file, target_column="zh-TW") == [("door", "門")]
    assert "line 1,102" in read_all(file)[1][0]
    with pytest.raises(InputError, match="Several columns are named 'zh'"):
        read(saved(file, tmx({"en": "door", "zh-CN": "门", "zh-TW": "門"})), target_column="zh")


@pytest.mark.parametrize(
    ("segment", "text"),
    [
        ('<bpt i="1">&lt;b></bpt>A<ept i="1">&lt;/b></ept> <ph>%s</ph>', "<b>A</b> %s"),
        ('<bpt i="1">{\\b </bpt>A<ept i="1">}</ept> <ph x="2">\\par</ph>', "<g1>A</g1> <x2/>"),
        ('<g id="1">A <x id="2" equiv-text="{n}"/></g><x id="3"/>', "<g1>A {n}</g1><x3/>"),
        ('<bx id="1" rid="7"/>A<ex id="2" rid="7"/>', "<g7>A</g7>"),
        ('<pc id="1">A</pc> <sc id="2"/>b<ec startRef="2"/>', "<g1>A</g1> <g2>b</g2>"),
    ],
)
def test_inline_codes_are_read_as_tags_that_a_translator_protects(tmp_path, segment, text):
    unit = f"<trans-unit><source>{segment}</source><target>b</target></trans-unit>"
    xliff = saved(tmp_path / "a.xlf", XLIFF_1.format(FILE.format(unit)))
    assert read(xliff) == read(saved(tmp_path / "a.tmx", tmx({"en": segment, "de": "b"})))
    assert read(xliff) == [(text, "b")]
    words = Masked(text).with_spans(find_spans(text, ["tag", "placeholder"])).text
    assert set(words) <= {*"Ab ", SLOT}


def test_inline_codes_can_be_left_out_without_joining_or_splitting_words(tmp_path):
    marked = (
        "<bpt>&lt;b></bpt>Open<ept>&lt;/b></ept> <hi>the</hi><ph>&lt;br></ph>door<ph/>. "
        "<ph/> <![CDATA[<Now>]]>&#33;"
    )
    file = saved(tmp_path / "a.tmx", tmx({"en": marked, "zh": "开<ph/>门"}))
    user_data = settled(file).model_copy(update={"keeps_inline_codes": False})
    (example,) = ExampleReader(user_data, training=True)
    assert example[:2] == ("Open the door. <Now>!", "开门")


def test_xliff_is_split_into_segments_and_warns_about_untranslated_units(tmp_path):
    first, second = '<mrk mtype="seg" mid="1">{}</mrk>', '<mrk mtype="seg" mid="2">{}</mrk>'
    units = (
        f"<trans-unit><source>One. Two.</source><seg-source><g>{first.format('One.')}</g> "
        f"{second.format('Two.')}</seg-source><target>{second.format('Zwei.')}"
        f"{first.format('Eins.')}</target></trans-unit>\n"
        '<trans-unit><source>New</source><target state="new">New</target></trans-unit>\n'
        "<trans-unit><source>Open</source></trans-unit>\n"
        '<group translate="no"><trans-unit><source>A</source><target>A</target></trans-unit>'
        "</group>"
    )
    examples, warnings = read_all(
        saved(tmp_path / "a.sdlxliff", XLIFF_1.format(FILE.format(units)))
    )
    assert examples == [("One.", "Eins."), ("Two.", "Zwei.")]
    assert [warning.partition("1 row ")[2] for warning in warnings] == [
        "marked as fuzzy or unfinished: line 2 of a.sdlxliff.",
        "without a translation: line 3 of a.sdlxliff.",
        "marked as not to be translated: line 4 of a.sdlxliff.",
    ]


def test_second_reference_translation_triggers_a_warning(tmp_path):
    second = '<ref lang="de"><seg id="1">Tür auf!</seg></ref></doc>'
    file = saved(tmp_path / "a.xml", document("wmt", PAIRS[:1]).replace("</doc>", second))
    examples, (warning,) = read_all(file)
    assert examples == PAIRS[:1] and "further translation" in warning


def test_entities_are_expanded_within_limits_and_never_from_another_file(tmp_path):
    def with_entities(definitions):
        return saved(
            tmp_path / "a.tmx", f"<!DOCTYPE tmx [{definitions}]>" + tmx({"en": "&e9;", "de": "b"})
        )

    assert read(with_entities('<!ENTITY e9 "Acme">')) == [("Acme", "b")]
    growing = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    with pytest.raises(InputError, match="amplification"):
        read(with_entities(f'<!ENTITY e0 "word">{growing}'))
    with pytest.raises(InputError, match="'e9' not defined"):
        read(with_entities(f'<!ENTITY e9 SYSTEM "{saved(tmp_path / "other", "text").as_uri()}">'))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tmx({"en": "<hi>" * 300 + "a" + "</hi>" * 300, "de": "b"}), "depth"),
        (tmx({"en": "a", "de": "b"}, {"en": "R & D", "de": "b"}), "line 3"),
        (tmx({"en": "a&nbsp;b", "de": "b"}), "'nbsp' not defined, line 2"),
        (tmx({"en": "a", "de": "b"})[:-20], "cannot be read as XML"),
        (tmx({"en": "äöü", "de": "b"}).encode().replace(b">b<", b">\xe9<"), "Line 2 .* not utf-8"),
        (tmx({"en": "a"}), "no examples, only rows without a translation"),
        ("```xml\n" + tmx({"en": "a", "de": "b"}), "cannot be read as XML.* line 1"),
    ],
    ids=range(7),
)
def test_damaged_xml_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path / "a.tmx", content))


def test_shared_task_source_and_reference_segments_are_paired(tmp_path):
    source = saved(
        tmp_path / "src.sgm",
        '<srcset setid="t" srclang="any">\n<DOC docid="a">\n<p>\n<seg id=1>Open the door</seg>\n'
        '<seg id="2"> Salt & pepper </seg>\n</p>\n</DOC>\n</srcset>\n',
    )
    segments = "".join(f"<seg>{escape(target)}</seg>" for _, target in PAIRS)
    reference = saved(tmp_path / "ref.xml", f'<?xml version="1.0"?><mteval>{segments}</mteval>')
    plain = saved(tmp_path / "ref.txt", "\n".join(target for _, target in PAIRS))
    for targets in (reference, plain):
        assert read_all(source, train_targets=targets) == (PAIRS, [])
    assert read(source) == [("", text) for text, _ in PAIRS]
    with pytest.raises(InputError, match=r"2 segments, and .* has 1"):
        read(source, train_targets=saved(plain, "Eins"))
    with pytest.raises(InputError, match=r"line 4 .* does not end"):
        read(saved(source, source.read_text().replace("the door", "the\ndoor")))


def test_talk_metadata_lines_are_skipped(tmp_path):
    about = "<url>u</url>\n<talkid>1</talkid>\n"
    en, de = (saved(tmp_path / f"{n}", about + "\n".join(p[n] for p in PAIRS)) for n in (0, 1))
    examples, (warning,) = read_all(en, train_targets=de)
    assert examples == PAIRS and "2 rows of a talk's metadata: line 1 " in warning


def test_triple_bars_separate_source_from_target(tmp_path):
    file = saved(tmp_path / "corpus.en-de", "\n".join(map(" ||| ".join, PAIRS)))
    assert read_all(file) == (PAIRS, [])


@pytest.mark.parametrize(
    "line", ["__label__{1} {0}", "__label__{1}\t{0}", "{0} __label__{1}", "__label__{1} , {0}"]
)
def test_fasttext_lines_need_exactly_one_label_in_any_position(tmp_path, line):
    rows = [(f"charged twice, on day {n}", ("billing", "log-in")[n % 2]) for n in range(12)]
    lines = [*(line.format(*row) for row in rows), "__label__a __label__b both", "none"]
    file = saved(tmp_path / "a.train", "\n".join(lines))
    examples, (warning,) = read_all(file)
    assert examples == rows and settled(file).task == "classify"
    assert (
        "line 13 of a.train has several labels" in warning
        and "line 14 of a.train has no" in warning
    )


def chat_messages(*turns, keys=("role", "content")):
    return [dict(zip(keys, turn, strict=True)) for turn in turns]


@pytest.mark.parametrize(
    "record",
    [
        lambda a, b: {"id": "x", "messages": chat_messages(("user", a), ("assistant", b))},
        lambda a, b: {
            "conversations": chat_messages(("human", a), ("gpt", b), keys=("from", "value"))
        },
        lambda a, b: {
            "contents": chat_messages(
                ("user", [{"text": a}]), ("model", [{"text": b}]), keys=("role", "parts")
            )
        },
        lambda a, b: {
            "completion": chat_messages(("assistant", b)),
            "prompt": chat_messages(("user", a)),
        },
        lambda a, b: {
            "prompt": a,
            "rejected": chat_messages(("assistant", "no")),
            "chosen": chat_messages(("assistant", b)),
        },
        lambda a, b: {"instruction": a.split()[0], "input": a.partition(" ")[2], "output": b},
        lambda a, b: chat_messages(("user", a), ("assistant", b)),
    ],
    ids=["OpenAI", "ShareGPT", "Gemini", "TRL", "preference", "Alpaca", "bare"],
)
def test_chats_give_prompts_and_replies(tmp_path, record):
    records = [record(*pair) for pair in PAIRS]
    lines = saved(tmp_path / "a.jsonl", "\n".join(map(json.dumps, records)))
    array = saved(tmp_path / "a.json", json.dumps(records, indent=1))
    assert read_all(lines) == read_all(array) == (PAIRS, [])
    assert read(saved(lines, json.dumps(records[0]))) == PAIRS[:1]
    if isinstance(records[0], dict):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "a.parquet")
        assert read(tmp_path / "a.parquet") == PAIRS


def test_replies_that_depend_on_earlier_turns_or_tools_are_ignored(tmp_path):
    first, second = (chat_messages(("user", a), ("assistant", b)) for a, b in PAIRS)
    later = chat_messages(("user", "yes"), ("assistant", "Gern"))
    call = chat_messages(("assistant", None), ("tool", "{}"))
    result = chat_messages(("assistant", "Moment"), ("user", [{"type": "tool_result"}]))
    chats = [
        first + later,
        [later[0], *call, later[1]],
        [later[0], *result, later[1]],
        [first[0], {**first[1], "weight": 0}, *later],
        second,
        later[:1],
        [{"role": "user", "content": ""}, first[1], *later],
        [{"role": "user", "content": [{"text": "What is it?"}, {"image_url": "a"}]}, first[1]],
    ]
    records = [{"messages": chat, "a": "x", "b": "y"} for chat in chats]
    file = as_lines(tmp_path / "a.jsonl", records)
    examples, (context, skipped) = read_all(file)
    assert examples == PAIRS
    assert "6 rows with a reply that follows" in context and "line 6 of a.jsonl has no" in skipped
    assert read(file, input_column="a", target_column="b", task="translate") == [("x", "y")] * 8
    records = [{"instruction": a, "output": b, "history": []} for a, b in PAIRS]
    records.append({"instruction": "yes", "output": "Gern", "history": [["Tea?", "With milk?"]]})
    assert read(as_lines(file, records)) == PAIRS


@pytest.mark.parametrize(
    "record",
    [
        lambda system, turns: {"messages": chat_messages(("system", system)) + turns},
        lambda system, turns: {"messages": chat_messages(("assistant", system)) + turns},
        lambda system, turns: {"system": system, "messages": turns},
        lambda system, turns: {"systemInstruction": {"parts": [{"text": system}]}, "c": turns},
    ],
    ids=range(4),
)
def test_a_system_prompt_is_part_of_the_input_unless_all_chats_share_it(tmp_path, record):
    def examples(*prompts):
        chats = (chat_messages(("user", a), ("assistant", b)) for a, b in PAIRS)
        return read(as_lines(tmp_path / "a.jsonl", map(record, prompts, chats)))

    assert examples("Translate", "Translate") == PAIRS
    assert examples("A", "B") == [(f"{s}\n{a}", b) for s, (a, b) in zip("AB", PAIRS, strict=True)]


def test_columns_of_context_and_rejected_replies_are_never_guessed_away(tmp_path):
    records = [
        {"context": f"Door {n} is red.", "question": a, "answer": b}
        for n, (a, b) in enumerate(PAIRS)
    ]
    with pytest.raises(InputError, match=r"--input-column 'context\+question'"):
        read(file := as_lines(tmp_path / "a.jsonl", records))
    assert read(file, input_column="question") == PAIRS
    with pytest.raises(InputError, match="rejected replies"):
        read(as_lines(file, [{"chosen": a, "rejected": b} for a, b in PAIRS]))


def test_column_options_select_nested_fields_and_concatenate_columns(tmp_path):
    record = {"translation": {"en": "door", "fr": "porte", "de": "Tür"}}
    file = saved(tmp_path / "a.jsonl", json.dumps(record))
    assert read(file, input_column="de", target_column="fr") == [("Tür", "porte")]
    file = saved(tmp_path / "a.csv", "Prämisse,Folge,Urteil\nIt rains.,It is wet.,yes\n,Dry.,no\n")
    examples = read(file, input_column="Prämisse + folge", task="classify")
    assert examples == [("It rains. It is wet.", "yes"), ("Dry.", "no")]


def labelled(path, labels):
    return saved(path, "".join(f'{{"text": "a", "label": {label}}}\n' for label in labels))


def as_lines(path, records):
    return saved(path, "\n".join(map(json.dumps, records)))


def as_parquet(path, records):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    return path


def test_json_number_labels_are_normalized_without_losing_digits(tmp_path):
    written_as = {"1.0": "1", "1": "1", "10e-1": "1", "-0.0": "0", "0.0": "0", '"1.0"': "1"}
    written_as |= {n: n for n in ("1e2", "2.50", "0.10000000000000000001", "0.1", "1e99999")}
    examples, warnings = read_all(labelled(tmp_path / "a.jsonl", written_as))
    assert [label for _, label in examples] == list(written_as.values())
    assert {type(label) for _, label in examples} == {str}
    assert "'1.0' as '1'" in warnings[-1]


@pytest.mark.parametrize(
    ("files", "labels"),
    [
        ([["0.0", "1.0"]], {"0.0", "1.0"}),
        ([["0", "1"]], {"0", "1"}),
        ([["0.0", "1.0"], ["0", "1"]], {"0", "1"}),
    ],
)
def test_training_files_determine_the_format_of_numeric_labels(tmp_path, files, labels):
    training = [labelled(tmp_path / f"{n}.jsonl", written_as) for n, written_as in enumerate(files)]
    user_data = settled(*training, eval_data=labelled(tmp_path / "e.jsonl", ["0", "1e0", "1.0"]))
    for is_training in (True, False):
        assert {
            example.targets for example in ExampleReader(user_data, training=is_training)
        } == labels


@pytest.mark.parametrize("save", [as_lines, as_parquet])
def test_chat_column_is_ignored_when_text_and_label_columns_exist(tmp_path, save):
    chat = chat_messages(("user", "Hi"), ("assistant", "Hello"))
    records = [{"text": f"card {n}", "label": n % 2, "history": chat} for n in range(8)]
    file = save(tmp_path / "a", records)
    examples, (warning,) = read_all(file)
    assert examples == [(f"card {n}", str(n % 2)) for n in range(8)]
    assert "chats in a are left out" in warning
    options = {"input_column": "prompt", "target_column": "response", "task": "translate"}
    assert read_all(file, **options) == ([("Hi", "Hello")] * 8, [])
    records = [{"source": "web", "category": "talk", "messages": chat}] * 2
    assert read(save(tmp_path / "b", records), task="translate") == [("Hi", "Hello")] * 2


@pytest.mark.parametrize("save", [as_lines, as_parquet])
@pytest.mark.parametrize("chats", [(), ("completion",), ("prompt", "completion")])
def test_replies_labelled_as_bad_are_skipped(tmp_path, save, chats):
    def record(prompt, completion, label):
        turns = {"prompt": ("user", prompt), "completion": ("assistant", completion)}
        return {k: chat_messages(t) if k in chats else t[1] for k, t in turns.items()} | {
            "label": label
        }

    records = [record("Help", "Go away", False), *(record(*pair, True) for pair in PAIRS)]
    examples, (warning,) = read_all(save(tmp_path / "a", records), task="translate")
    assert examples == PAIRS
    assert "1 row with a reply whose label marks it as bad" in warning and " 1 of a." in warning


@pytest.mark.parametrize(("document", "segment"), [("b", 2), ("a", 3)])
def test_segments_with_different_ids_are_not_paired(tmp_path, document, segment):
    text = '<srcset>\n<doc docid="a"><seg id="1">A</seg></doc>\n{}<seg id={}>B</seg></doc></srcset>'
    source = saved(tmp_path / "s.sgm", text.format('<doc docid="a">', 2))
    same = saved(tmp_path / "same.sgm", text.format("<DOC sysid='x' docid='a'>\n", '"2"'))
    assert read(source, train_targets=same) == [("A", "A"), ("B", "B")]
    other = saved(tmp_path / "r.sgm", text.format(f'<doc docid="{document}">\n', segment))
    with pytest.raises(InputError, match=r"Line 3 of .*s.sgm .* line 4 of .*r.sgm"):
        read(source, train_targets=other)


def test_different_talks_are_not_paired(tmp_path):
    en, de = (saved(tmp_path / n, f"<url>u</url>\n<talkid>{n}</talkid>\nText") for n in "12")
    with pytest.raises(InputError, match=r"Line 2 .* talk '1'.* line 2 .* talk '2'"):
        read(en, train_targets=de)


@pytest.mark.parametrize("shape", ['{"name": "Cafe N"}', '[{"at": N}]', '{"at": N, bare}'])
def test_json_text_can_be_the_input_or_target_of_a_pair(tmp_path, shape):
    pairs = [(shape.replace("N", str(n)), f"Cafe {n} serves Thai food.") for n in range(40)]
    assert read(saved(tmp_path / "a.tsv", "\n".join(map("\t".join, pairs)))) == pairs
    data, text = (saved(tmp_path / f"{n}", "\n".join(p[n] for p in pairs)) for n in (0, 1))
    examples, (warning,) = read_all(text, train_targets=data)
    assert examples == [pair[::-1] for pair in pairs] and "looks like JSON" in warning


def test_multiline_json_document_is_rejected_as_aligned_text(tmp_path):
    targets = saved(tmp_path / "b", '{\n"a": 1\n}')
    with pytest.raises(InputError, match="holds JSON"):
        read(saved(tmp_path / "a", "x\ny\nz"), train_targets=targets)


@pytest.mark.parametrize("second", ["target,source", "Target, Source,note", ",source,target"])
def test_second_header_with_reordered_columns_is_rejected(tmp_path, second):
    rows = "".join(f"This is door {n}.,Das ist Tür {n}.\n" for n in range(40))
    with pytest.raises(InputError, match=r"Line 42 .* second header.* line 1"):
        read(saved(tmp_path / "a.csv", f"source,target\n{rows}{second}\n{rows}"))


def test_late_language_variant_is_merged_and_other_language_pairs_are_skipped(tmp_path):
    early = [{"en": f"door {n}", "de-DE": f"Tür {n}"} for n in range(1000)]
    late = [{"en": "gate", "de": "Tor"}, {"en": "a", "de": "no", "de-DE": "b"}]
    others = [{"en": "gate", "fr": "porte"}, {"it": "porta", "fr": "porte"}]
    file = saved(tmp_path / "a.tmx", tmx(*early, *late, *others))
    examples, (joined, skipped) = read_all(file)
    assert examples[1000:] == [("gate", "Tor"), ("a", "b")]
    assert "line 1,002 of a.tmx, the language de is read as de-DE" in joined
    assert "2 rows in another pair of languages" in skipped
    assert "line 1,004 of a.tmx; line 1,005" in skipped
    assert read(file, target_column="fr") == [("gate", "porte")]


@pytest.mark.parametrize("rest", ["", 'msgstr[1] ""\nmsgstr[2] ""', 'msgstr[1] "файла"'])
def test_a_missing_plural_form_is_untranslated(tmp_path, rest):
    rule = "nplurals=3; plural=(n==1 ? 0 : n<5 ? 1 : 2);"
    header = f'msgid ""\nmsgstr "Plural-Forms: {rule}\\n"\n'
    entry = f'msgid "file"\nmsgid_plural "files"\nmsgstr[0] "файл"\n{rest}'
    examples, (warning,) = read_all(saved(tmp_path / "a.po", header + entry))
    assert examples == [("file", "файл")] and "without a translation: line 3 " in warning


def test_jsonl_warning_reports_multiple_labels_and_bad_lines_after_a_long_line(tmp_path):
    records = [{"text": "long " * 20_000, "labels": ["a"]}, {"text": "b", "labels": ["a", "b"]}]
    file = saved(tmp_path / "a.jsonl", "\n".join([*map(json.dumps, records), "bad"]))
    _, (warning,) = read_all(file, max_skipped=100)
    assert (
        "line 2 of a.jsonl has several labels, which only --task multi-label learns; line 3 "
        in warning
    )


values = st.recursive(
    st.none() | st.booleans() | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=60)
@given(
    inner=st.lists(values, min_size=1, max_size=4),
    size=st.integers(1, 30),
    indent=st.sampled_from([None, 1]),
    is_wrapped=st.booleans(),
)
def test_json_parsing_works_for_any_chunk_size(tmp_path_factory, inner, size, indent, is_wrapped):
    records = [{"value": value} for value in inner]
    whole = {"version": 12.5e30, "data": records, "tags": ["a"]} if is_wrapped else records
    path = saved(tmp_path_factory.getbasetemp() / "cut.json", json.dumps(whole, indent=indent))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(input_file, "_OPENING_BYTES", size)
        patch.setattr(json_records, "_MAX_RECORD_CHARACTERS", size)
        assert list(json_records.iter_json_records(input_file.InputFile(path))) == records


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"text": "a"},\n{"text": "b"}\n', "not JSON: Expecting ',' or ']', in line 4"),
        ('[\n{"text": "a"},\n{"text": b}]', "in line 3"),
        ('{"train": [{"text": "a"}], "test": [{"text": "b"}]}', "several arrays"),
        ('{"text": ' + "[" * 200_000, "nested too deeply"),
    ],
    ids=range(4),
)
def test_damaged_json_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path / "a.json", content))
