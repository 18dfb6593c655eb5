"""Each of T2T's decode hparams and trainer flags takes effect, or is refused with the reason."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import tensor2tensor
import tensorflow.compat.v1 as tf
from helpers import FIXTURES
from tensor2tensor.utils import decoding

from t2tflow._config.params import ignored, t2t_flags
from t2tflow._config.recipe import Recipe
from t2tflow._config.requests import Describe
from t2tflow._runtime.describe import MODELS_THAT_READ, describe_recipe
from t2tflow._runtime.failures import explain_failure
from t2tflow.errors import InputError
from t2tflow.params import Params

T2T = Path(tensor2tensor.__file__).parent
UNUSED = {
    name: value for group in ignored.UNUSED_DECODE_HPARAMS for name, value in group.defaults.items()
}
USER_CODE = {"usr_dir": FIXTURES / "own_ways", "problem": "numerals", "hparams_set": "pooled_small"}
CLASSIFIER = {"problem": "sentiment_imdb", "model": "transformer_encoder"}


@pytest.fixture
def describe(tmp_path):
    def describe_with(decode="", *, on_record=False, **changes):
        names = {"problem": "translate_ende_wmt8k", "model": "transformer"}
        names |= {"hparams_set": "transformer_tiny", "decode_hparams": decode}
        recipe, notes = Recipe(**names | changes, data_dir=tmp_path, tmp_dir=tmp_path), []
        channel = SimpleNamespace(note=lambda text, warning: notes.append(text))
        describe_recipe(
            Describe(recipe=recipe, stored_recipe=(on_record and recipe) or None), channel
        )
        return notes

    return describe_with


def read_by_models():
    files = [*(T2T / "models").rglob("*.py"), T2T / "utils" / "t2t_model.py"]
    pattern = r"(?:\._decode_hparams|\bdecode_hparams(?!\.values))\.(?!get\b)(\w+)"
    return {name for file in files for name in re.findall(pattern, file.read_text())}


def test_every_decode_hparam_is_in_exactly_one_category():
    classified = [
        *ignored.SUPPORTED_DECODE_HPARAMS,
        *ignored.MODEL_SPECIFIC_DECODE_HPARAMS,
        *UNUSED,
    ]
    assert sorted(classified) == sorted(decoding.decode_hparams().values())
    assert UNUSED.items() <= decoding.decode_hparams().values().items()


def test_decode_hparam_categories_match_what_t2t_models_read():
    assert not read_by_models() & UNUSED.keys()
    assert read_by_models() >= ignored.MODEL_SPECIFIC_DECODE_HPARAMS == MODELS_THAT_READ.keys()


def test_every_trainer_flag_is_passed_on_or_has_an_option_or_advice():
    sources = (T2T / "bin" / "t2t_trainer.py").read_text() + (
        T2T / "utils" / "flags.py"
    ).read_text()
    flags = set(re.findall(r'DEFINE_\w+\(\s*"([\w-]+)"', sources))
    assert (
        len(flags) > 60
        and flags >= t2t_flags.PASS_THROUGH_FLAGS >= t2t_flags.POSSIBLY_IGNORED_FLAGS
    )
    for flag in flags:
        ways = [
            flag in t2t_flags.PASS_THROUGH_FLAGS,
            flag in Params.model_fields,
            t2t_flags.replacement_advice(flag),
        ]
        assert sum(map(bool, ways)) == 1, flag


@pytest.mark.parametrize("name", UNUSED)
def test_unused_decode_hparam_is_reported_unless_it_has_its_default(name):
    default = UNUSED[name]
    other = {bool: not default, str: "x"}.get(type(default), 77)
    (ignored_hparam,) = ignored.find_ignored_decode_hparams(f"beam_size=2,{name}={other}")
    assert str(ignored_hparam).startswith(f"The decode hparam {name}={other} has no effect: ")
    assert default == "\n" or not ignored.find_ignored_decode_hparams(f"{name}={default}")


@pytest.mark.parametrize(
    ("decode", "changes", "reason"),
    [
        ("block_size=2", {}, "transformer does not read it"),
        ("force_decode_length=True", {}, "only with beam_size=1"),
        ("force_decode_length=True,beam_size=1", {"model": "lstm_seq2seq"}, "does not read it"),
        ("alpha=1", {"model": "transformer_nat"}, "has its own decoding method"),
        ("min_length_ratio=1", USER_CODE | {"hparams_set": "transformer_tiny"}, "never reads it"),
        ("beam_size=8", CLASSIFIER, "one label"),
        ("return_beams=True", CLASSIFIER, "one label"),
        ("max_input_size=9", {"problem": "image_mnist"}, "the input is an image"),
        ("batch_size=9", {"problem": "languagemodel_ptb10k"}, "one at a time"),
        ("", {"flags": {"parsing_path": "x"}}, "and not to translate_ende_wmt8k"),
    ],
)
def test_ignored_setting_is_rejected_unless_it_is_already_stored(describe, decode, changes, reason):
    with pytest.raises(InputError, match=f"has no effect: .*{reason}"):
        describe(decode, **changes)
    (note,) = describe(decode, on_record=True, **changes)
    assert reason in note


@pytest.mark.parametrize(
    ("decode", "changes"),
    [
        ("beam_size=2,alpha=1,extra_length=5,return_beams=True,write_beam_scores=True", {}),
        ("force_decode_length=True,beam_size=1,max_input_size=9,batch_size=2", {}),
        ("block_size=2,batch_size=1", {"model": "transformer_block_parallel"}),
        ("beam_size=1,alpha=0.6,max_input_size=9", CLASSIFIER),
        ("beam_size=2,eos_penalty=1", USER_CODE | {"model": "penalizing"}),
        ("", {"problem": "wsj_parsing", "flags": {"parsing_path": "x"}}),
    ],
)
def test_effective_settings_pass_without_a_warning(describe, decode, changes):
    assert describe(decode, **changes) == []


@pytest.mark.parametrize("decode", ["batch_size=-1", "max_input_size=1", "beam_size=0"])
def test_a_value_that_cannot_work_is_refused(describe, decode):
    with pytest.raises(InputError, match=decode.partition("=")[0]):
        describe(decode)


def test_missing_extra_output_error_lists_the_available_outputs():
    from tensor2tensor.utils.t2t_model import T2TModel

    model = SimpleNamespace(
        _decode_hparams=decoding.decode_hparams("export_extra_infer_outputs=cache"),
        infer=lambda *_, **__: {"outputs": tf.zeros([1]), "scores": None},
    )
    with tf.Graph().as_default(), pytest.raises(KeyError) as raised:
        T2TModel.estimator_spec_predict(model, {"inputs": tf.zeros([1])})
    failure = explain_failure(raised.value)
    assert "no output named 'cache'" in failure.cause and "outputs, scores" in failure.remedy


def test_only_files_under_usr_dir_get_tensorflow_1(describe, tmp_path, monkeypatch):
    project, old = tmp_path / "any_name", "import tensorflow as tf\n"
    files = {
        "__init__.py": "import by_top_name, installed_inside, lies_outside\n"
        "from importlib import util\n"
        "spec = util.spec_from_file_location('by_path', __path__[0] + '/by-path.py')\n"
        "spec.loader.exec_module(by_path := util.module_from_spec(spec))\n",
        "by_top_name.py": f"{old}tf.flags.DEFINE_integer('knob', 0, '')\n",
        "by-path.py": old,
        "env/site-packages/installed_inside.py": old,
        "../elsewhere/lies_outside.py": old,
    }
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
        monkeypatch.syspath_prepend((project / name).parent.resolve())
    describe(usr_dir=project, flags={"knob": "3"})
    package = sys.modules["any_name"]
    assert package.by_top_name.tf is package.by_path.tf is tf and tf.flags.FLAGS.knob == 3
    assert package.installed_inside.tf is package.lies_outside.tf is sys.modules["tensorflow"]
    with pytest.raises(AttributeError) as raised:
        _ = package.lies_outside.tf.nn.rnn_cell
    assert "Only files under --t2t-usr-dir" in explain_failure(raised.value).remedy
