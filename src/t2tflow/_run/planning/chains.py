"""Plans a chain: a run whose training data is partly made by other models first.

Back-translation and distillation are chains. The final run is in the output directory itself, and
each *helper run* is in a subdirectory.
"""

import itertools
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from t2tflow._config.durations import format_duration, parse_duration
from t2tflow._config.hparams import merge_hparams, parse_hparams
from t2tflow._config.no_code_tasks.generation import student_hparams
from t2tflow._config.no_code_tasks.translate import TRANSLATE
from t2tflow._config.params.base import as_list, option_for
from t2tflow._config.params.serving import ServingParams
from t2tflow._config.params.user_data import UserDataParams
from t2tflow._config.recipe import SYNTHETIC_FILE_PARAMETERS, UserData
from t2tflow._data.sides import FREQUENT_WORDS, resembled_side
from t2tflow._diagnostics.explanations import translate_os_errors
from t2tflow._diagnostics.redaction import errors_may_quote_data
from t2tflow._records.exports import Manifest, find_export
from t2tflow._records.resolver import find_origin_run, resolve_model
from t2tflow._records.run_dir import RunDir, Settings, TrainDone
from t2tflow._records.text_profile import TEXT_PROFILE, TextProfile
from t2tflow._run.planning.groups import member_params, require_output_dir
from t2tflow._run.planning.plan import STAGES, HelperContext, Plan, make_plan
from t2tflow._storage import Location, is_accessible, parse_location, relative_name
from t2tflow.errors import InputError
from t2tflow.params import BackTranslateParams, DistillParams, Params

# A helper run that trains gets this share of the chain's time budget.
_HELPER_BUDGET_SHARE = 0.3
# Less than this leaves the reverse model no time to train.
_MIN_BACK_TRANSLATION_SECONDS = 300
_MIN_DISTILLATION_SECONDS = 120
# The languages of files are compared on this many of their first lines.
_SAMPLED_LINES = 2000
# These describe the final model, and mean nothing for a helper run.
_FINAL_RUN_PARAMETERS = (
    *("init_from", "freeze", "replay", "quantize", "no_export", "synthetic_share"),
    *ServingParams.model_fields,
)
# A run that takes over another's files chooses these anew.
_NOT_OF_THE_FILES = ("replay", "synthetic_share", "vocab_size", *SYNTHETIC_FILE_PARAMETERS)
# A teacher's translations have little variety, so their student needs no beam search.
_STUDENT_DECODE_HPARAMS = "beam_size=1"


@dataclass(frozen=True)
class ChainPlan:
    """The plan of a chain. Each of its runs gets its own `Plan` when it is opened."""

    params: Params
    """The chain's parameters, with those that a student takes from its teacher."""
    final: Plan
    """The plan of the final run, as far as it is known before the helper runs."""

    @property
    def first_plan(self) -> Plan:
        """A plan that stands for the first run that the chain opens."""
        return self.final


def plan_chain(params: Params, *, offline: bool = False) -> ChainPlan:
    """Return the plan for a chain, or raise InputError. With `offline`, no bucket is contacted."""
    directory = require_output_dir(params)
    if _makes_pairs(params) and (params.problem or params.synthetic_data):
        option = option_for("problem" if params.problem else "synthetic_data")
        raise InputError(
            f"{option} does not apply to a flow that adds synthetic pairs to your own.",
            "Leave it out, and give the real pairs as --train-data.",
        )
    with translate_os_errors():
        if isinstance(params, BackTranslateParams):
            _check_budget(params, _MIN_BACK_TRANSLATION_SECONDS, "train two models")
        if isinstance(params, DistillParams):
            _check_budget(params, _MIN_DISTILLATION_SECONDS, "translate and then train")
            params = _complete_from_teacher(params, directory, offline=offline)

    stages = (*STAGES, "compare") if isinstance(params, DistillParams) else STAGES
    final_params = member_params(params, directory.path, restart=params.restart)
    final = make_plan(
        final_params.model_copy(update={"synthetic_share": None}), stages, offline=offline
    )
    if _makes_pairs(params) and final.recipe.task is not TRANSLATE:
        task = final.recipe.task.name if final.recipe.task else final.recipe.problem
        raise InputError(
            f"This flow trains a translator, but the data suits {task}.",
            f"Give pairs of texts. If these are such pairs, add --task {TRANSLATE.name}.",
        )
    stored = final.existing.settings.recipe.own_data if final.existing.settings else None
    if _makes_pairs(params) and final.existing.has_trained and stored and not stored.synthetic_data:
        raise InputError(
            f"{directory.path} holds a run that was trained without synthetic pairs.",
            "Choose another --output-dir, or give --restart to move that run aside.",
        )

    data = final.recipe.own_data
    with translate_os_errors(), errors_may_quote_data():
        if data and isinstance(params, BackTranslateParams):
            _check_monolingual(params, data, offline=offline)
        if data and isinstance(params, DistillParams):
            teacher = parse_location(str(params.teacher))
            if is_accessible(teacher, offline=offline):
                _check_teacher_direction(teacher, data)
    return ChainPlan(params, final)


def _makes_pairs(params: Params) -> bool:
    """Return True for back-translation and distillation, and False for a user's own chain."""
    return isinstance(params, BackTranslateParams | DistillParams)


def _check_budget(params: Params, min_seconds: int, purpose: str) -> None:
    """Raise InputError if there is a time budget of less than `min_seconds`."""
    if params.time_budget and parse_duration(params.time_budget) < min_seconds:
        raise InputError(
            f"--time-budget {params.time_budget} is too short to {purpose}.",
            f"Give {format_duration(min_seconds)} or more.",
        )


def _check_monolingual(params: BackTranslateParams, data: UserData, *, offline: bool) -> None:
    """Raise InputError for what would otherwise show only after the reverse model has trained."""
    # Imported here, since other flows may not need the readers.
    from t2tflow._data.readers.places import expand_paths
    from t2tflow._data.readers.prediction_inputs import InputReader

    if not params.monolingual:
        raise InputError(
            "--monolingual is missing.", "Give a file of text in the language of the targets."
        )
    paths = map(parse_location, as_list(params.monolingual))
    found = expand_paths([path for path in paths if is_accessible(path, offline=offline)])
    pairs = _first_pairs(data)
    # A file in a bucket is not downloaded for this check.
    for path in filter(lambda path: is_accessible(path, offline=True), found):
        texts = itertools.islice(InputReader([path]), _SAMPLED_LINES)
        if resembled_side(texts, pairs) == "inputs":
            raise InputError(
                f"--monolingual {path} is in the language of the inputs.",
                "Give text in the language of the targets, which the model is to write.",
            )


def _check_teacher_direction(teacher: Location, data: UserData) -> None:
    """Raise InputError if the teacher translates from the language of the targets."""
    profile = TextProfile.read(teacher / TEXT_PROFILE)
    words = profile.parallel.words[:FREQUENT_WORDS] if profile and profile.parallel else []
    if resembled_side(words, _first_pairs(data)) == "targets":
        raise InputError(
            f"The teacher {teacher} translates from the language of the targets.",
            "Swap the inputs and the targets, or give a teacher for this direction.",
        )


def _first_pairs(data: UserData) -> list[tuple[str, str]]:
    """Return the first training pairs as the model gets them, or none if they are in a bucket."""
    from t2tflow._data.readers.reading import ExampleReader

    if not all(is_accessible(path, offline=True) for path in data.train_data + data.train_targets):
        return []
    examples = itertools.islice(ExampleReader(data, training=True), _SAMPLED_LINES)
    return [(e.targets, e.inputs) if data.reverse else (e.inputs, e.targets) for e in examples]


def _complete_from_teacher(
    params: DistillParams, directory: RunDir, *, offline: bool
) -> DistillParams:
    """Return `params` with the teacher's export, its data if none is given, and a smaller model."""
    if not params.teacher:
        raise InputError("--teacher is missing.", "Give the run or the export of a translator.")
    given = parse_location(params.teacher)
    if not is_accessible(given, offline=offline):
        return params
    if not given.exists():
        raise InputError(f"--teacher {given} does not exist.", "Give a run or an export.")
    export = resolve_model(given)
    manifest = find_export(export)[1]
    interface = manifest.interface
    if interface is None or interface.takes != "text" or interface.gives != "text":
        raise InputError(f"--teacher {given} is not a translator.", "Give one.")
    if relative_name(export, directory.path) is not None:
        raise InputError(
            f"--output-dir {directory.path} holds the teacher.", "Give the student another one."
        )

    changes = _student_settings(params, manifest)
    if (
        not params.restart
        and is_accessible(directory.path, offline=offline)
        and directory.read(Settings)
    ):
        # A student that has begun inherits its stored value of each option that is left out.
        changes = {name: value for name, value in changes.items() if getattr(params, name)}
    else:
        changes |= _teacher_data(params, export)
    return params.model_copy(update=changes | {"teacher": str(export)})


def _student_settings(params: DistillParams, teacher: Manifest) -> dict[str, Any]:
    """Return the shape and the decoding settings of the student, under any that the user gave."""
    settings = {
        "decode_hparams": merge_hparams(_STUDENT_DECODE_HPARAMS, params.decode_hparams or "")
    }
    if not (params.model or params.hparams_set or params.init_from):
        shape = student_hparams(teacher.hparams)
        if "num_hidden_layers" in parse_hparams(params.hparams or ""):
            # T2T ignores that hparam beside these two.
            del shape["num_encoder_layers"], shape["num_decoder_layers"]
        text = ",".join(f"{name}={value}" for name, value in shape.items())
        settings["hparams"] = merge_hparams(text, params.hparams or "")
    return settings


def _teacher_data(params: DistillParams, export: Location) -> dict[str, Any]:
    """Return the data options of the teacher's run, unless `params` names other training files.

    Those that `params` has are left out. With the teacher's files, a student needs the teacher's
    evaluation data too: the teacher has been trained on whatever else could be held out.
    """
    origin = find_origin_run(export)
    given = [parse_location(path) for path in as_list(params.train_data)]
    if origin and (data := origin[1].recipe.own_data):
        return _data_options_of(origin[1], params) if given in ([], data.train_data) else {}
    if not given:
        raise InputError(
            f"It is unknown which files {params.teacher} was trained on.", "Give --train-data."
        )
    return {}


def _data_options_of(run: Settings, params: Params) -> dict[str, Any]:
    """Return the options that name a stored run's real data, except those that `params` has."""
    stored = run.config.parameters
    names = {*UserDataParams.model_fields, "data_dir"}.difference(_NOT_OF_THE_FILES)
    if params.eval_data:
        names.remove("eval_targets")
    return {name: stored[name] for name in names & stored.keys() if getattr(params, name) is None}


def plan_final_run(chain: ChainPlan, changes: dict[str, Any]) -> Plan:
    """Return the plan of the run in the chain's own directory, with `changes` to its parameters."""
    params = member_params(chain.params, chain.final.directory.path, restart=chain.params.restart)
    return make_plan(params.model_copy(update=changes), chain.final.stages)


def plan_helper_run(
    chain: ChainPlan, directory: RunDir, stages: Collection[str], changes: dict[str, Any]
) -> Plan:
    """Return the plan of a helper run in `directory`, with `changes` to the chain's parameters."""
    params = chain.params
    values: dict[str, Any] = {
        name: Params.model_fields[name].default for name in _FINAL_RUN_PARAMETERS
    }
    values["restart"] = params.restart and "train" in stages
    if directory.read(TrainDone) and not params.restart:
        # Training it on would change the final run's data, and that run could then not continue.
        values |= {"train_steps": None, "time_budget": None}
    elif params.time_budget:
        seconds = _HELPER_BUDGET_SHARE * parse_duration(params.time_budget)
        values["time_budget"] = format_duration(seconds)
    if (stored := chain.final.existing.settings) and not params.train_data:
        values |= _data_options_of(stored, params)

    helper = member_params(params, directory.path, **values)
    is_final = _makes_pairs(params) and chain.final.existing.has_trained and not params.restart
    plan = make_plan(helper.model_copy(update=changes), stages)
    return replace(plan, helper=HelperContext(directory.path.name, predictions_are_final=is_final))
