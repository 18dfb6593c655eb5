"""The gate stage: an export is promoted only if it is no worse than the models served so far.

The export is compared with the model being served, and then with the best one so far if that is
another. Each pair is scored on a test set of examples that neither was trained on. The *evidence*
of a promoted model is the hashes of its training examples and the test set that it was promoted on.
It is stored for later comparisons.
"""

from collections.abc import Iterable
from dataclasses import replace

from t2tflow._config.gate import SEEN_FILE, TEST_FILE, ExportScore, GateTestSetSummary
from t2tflow._evaluation.gate_rules import (
    Judgement,
    Rival,
    Rules,
    describe_excluded,
    describe_lost_classes,
    gate_metric_name,
    judge,
    min_examples_for_equal_models,
)
from t2tflow._records.evidence import (
    Evidence,
    EvidenceFileName,
    Standing,
    best_version,
    fetch_evidence,
    find_evidence,
    move_evidence_to_data_dir,
    read_standing,
    store_evidence,
)
from t2tflow._records.exports import PROBLEM_CODE, find_export
from t2tflow._records.groups import TRIALS
from t2tflow._records.index_dir import has_index
from t2tflow._records.run_dir import RunDir
from t2tflow._records.run_files import trial_dirs
from t2tflow._records.serving_dir import Decision, ServingDir, model_id
from t2tflow._records.verdicts import record_verdict
from t2tflow._run.execution import execute_job
from t2tflow._run.jobs import build_test_set_job, score_export_job, staged_test_set_path
from t2tflow._run.parent import ancestor_hashes_file
from t2tflow._run.retention import prune_versions
from t2tflow._run.run import OpenRun
from t2tflow._storage import Location, files_under, parse_location, relative_name
from t2tflow._storage.digests import file_digest, python_files, value_digest
from t2tflow._storage.removal import remove_scratch
from t2tflow._storage.staging import stage_directory
from t2tflow.errors import InputError, RunFailedError
from t2tflow.results import GateResult, GateTest, StageResult

# The version number and the digest of the model being served, or None if nothing is served.
ServedModel = tuple[int, str] | None

# Scoring takes minutes and holds no lock, so that a rollback never has to wait for it. If the
# served model changes in the meantime, the comparison is repeated.
_MAX_ATTEMPTS = 3


def run_gate(run: OpenRun, export: Location, stage: StageResult) -> Decision:
    """Compare `export` with the served model, promote it if it passes, and return the decision.

    `stage` is marked as having run unless a stored decision applies. This raises RunFailedError if
    the served model keeps changing during the comparison.
    """
    serving = ServingDir(parse_location(str(run.params.serving_dir)))
    serving.remove_unfinished()
    move_evidence_to_data_dir(serving, run.plan.data)
    for _ in range(_MAX_ATTEMPTS):
        if decision := _attempt_decision(run, serving, export, stage):
            state = serving.rejected().get(decision.model) or "promoted"
            record_verdict(run.directory, decision.model, state, serving.path)
            if keep := run.params.keep_versions:
                with serving.locked():
                    prune_versions(serving, run.plan.data, keep)
            return decision
    raise RunFailedError(
        f"The model in {serving.path} changed {_MAX_ATTEMPTS} times while this one was compared "
        "with it.",
        "Run the command again once no other run promotes to it.",
    )


def precheck_gate(run: OpenRun) -> None:
    """Check, before hours of training, that the gate will be able to judge the result.

    This raises InputError if it will not, and warns if the gate is certain to refuse the model.
    """
    if not run.params.serving_dir:
        return
    serving = ServingDir(parse_location(run.params.serving_dir))
    serving.remove_unfinished()
    if run.directory.has_trained():
        return

    served = serving.served()
    test_set = _build_test_set(run, serving, served)
    remove_scratch(staged_test_set_path(run.directory))
    if not test_set.own.examples:
        raise _empty_test_set_error(test_set)

    # The model is still useful in the cases below, so they end in a refusal and not in an error.
    needed = min_examples_for_equal_models(run.params.gate_tolerance)
    decisive = (_evaluates_on_held_out_data(run) and test_set.earlier) or test_set.own
    if needed and decisive.distinct < needed:
        run.log(
            f"On {decisive.distinct:,} different examples, the gate can promote only a model "
            f"that is clearly better than the last. An equally good one needs {needed:,} or more "
            "as --eval-data.",
            warning=True,
        )
    classes = run.statistics.profile.classes
    if served and classes and (lost := _missing_labels(run, serving.export(served[0]), classes)):
        run.log(
            f"The gate will refuse this model. {describe_lost_classes(sorted(lost))}", warning=True
        )


def _attempt_decision(
    run: OpenRun, serving: ServingDir, export: Location, stage: StageResult
) -> Decision | None:
    """Decide on `export`, and return the decision. A new one is stored.

    Return None, and store nothing, if the served model changed during the comparison.
    """
    params, served = run.params, serving.served()
    decision = Decision(
        kind="refused",
        model=model_id(export),
        source=str(export),
        served_model=served[1] if served else None,
        terms=_gate_settings_digest(run),
        gate=GateResult(reason=""),
    )
    history = serving.decisions()
    if reusable := _find_reusable_decision(decision, history, served):
        return reusable

    stage.status = "ran"
    standing = Standing()
    if any(past.kind == "rolled_back" and past.served_model == decision.model for past in history):
        decision.gate.reason = (
            "This model was rolled back. `t2tflow rollback --to` serves it again."
        )
    else:
        was_served_before = any(
            past.kind == "promoted"
            and past.model == decision.model
            and past.gate.version in serving.versions()
            for past in history
        )
        rules = Rules(
            params.gate_tolerance,
            params.gate_floor,
            must_be_better=was_served_before,
            is_held_out=_evaluates_on_held_out_data(run),
            candidates=_count_candidates(run.directory),
        )
        passes, decision.gate, standing = _compare_with_served_and_best(
            run, serving, export, served, rules
        )
        decision.kind = "promoted" if passes else "refused"

    staged = staged_test_set_path(run.directory)
    with serving.locked():
        if serving.served() != served:
            return None
        if decision.kind == "promoted":
            files: dict[EvidenceFileName, Location] = {
                "seen.v2.npy": staged / SEEN_FILE,
                "test.json": staged / TEST_FILE,
            }
            store_evidence(serving, decision.model, run.plan.data, files, standing)
            serving.add_version(export, decision)
        else:
            serving.record(decision)
    remove_scratch(staged)
    return decision


def _gate_settings_digest(run: OpenRun) -> str:
    """Return a digest of the evaluation data and the gate options that a decision depends on."""
    params = run.params
    inputs: list[object] = [run.evaluation_digest(), params.gate_tolerance, params.gate_floor]
    # These count only where they are given, so that stored refusals without them stay valid.
    if params.gate_allow_lost or params.gate_new_test:
        inputs += [sorted(params.gate_allow_lost or ()), params.gate_new_test]
    return value_digest(*inputs)


def _find_reusable_decision(
    new: Decision, history: list[Decision], served: ServedModel
) -> Decision | None:
    """Return the decision on `new.model` if it is known without scoring, and otherwise None.

    It is known if that model is being served, or was refused against the same served model with
    the same settings.
    """
    same_model = [past for past in reversed(history) if past.model == new.model]
    if served and served[1] == new.model:
        result = next((past.gate for past in same_model if past.kind == "promoted"), new.gate)
        updates = {"version": served[0], "reason": "This model is being served already."}
        result = result.model_copy(update=updates)
        return new.model_copy(update={"kind": "promoted", "gate": result})

    for past in same_model:
        is_same_comparison = past.served_model == new.served_model and past.terms == new.terms
        if past.kind == "refused" and is_same_comparison:
            return past
    return None


def _compare_with_served_and_best(
    run: OpenRun, serving: ServingDir, export: Location, served: ServedModel, rules: Rules
) -> tuple[bool, GateResult, Standing]:
    """Return whether `export` passes, the scores, and the standing that a promotion gives it.

    Only a clearly better model takes the place of the best, so that neither small losses nor lucky
    scores add up.
    """
    if run.recipe.parent and not ancestor_hashes_file(run):
        run.log(
            "What the parent was trained on is unknown, and may hold evaluation examples.",
            warning=True,
        )
    judgement, result = _compare(run, serving, export, served, rules)
    if not (served and judgement.passes):
        return judgement.passes, result, Standing()

    best, with_best = _model_to_match(run, serving, served), result
    if best[1] == model_id(export):
        return True, result, Standing()
    if best != served:
        judgement, with_best = _compare(run, serving, export, best, rules, is_served=False)
        result.lost_classes = with_best.lost_classes
        if judgement.passes:
            result.reason += f" It also passes against version {best[0]}, the best so far."
        else:
            result.reason = f"Version {best[0]} is the best so far. {with_best.reason}"

    if judgement.is_clearly_better:
        return True, result, Standing()
    standing = Standing(
        best_model=best[1],
        loss=judgement.loss,
        allowed_lost=run.params.gate_allow_lost or [],
        ignored_earlier_test=run.params.gate_new_test,
    )
    return judgement.passes, result, standing


def _model_to_match(run: OpenRun, serving: ServingDir, served: tuple[int, str]) -> tuple[int, str]:
    """Return the version and digest of the best model so far, which may be the served one.

    If the served model passed only through options that this run lacks, the user has accepted its
    loss on purpose, and it sets the standard. So it does if the best model's code is not trusted.
    """
    params, standing = run.params, read_standing(serving, served[1])
    was_loss_accepted = (
        round(standing.loss, 6) > params.gate_tolerance
        or not set(standing.allowed_lost).issubset(params.gate_allow_lost or ())
        or (standing.ignored_earlier_test and not params.gate_new_test)
    )
    version = best_version(serving)
    if version is None or was_loss_accepted or not _may_score(run, serving.export(version)):
        return served
    return version, model_id(serving.export(version))


def _compare(
    run: OpenRun,
    serving: ServingDir,
    export: Location,
    earlier: ServedModel,
    rules: Rules,
    *,
    is_served: bool = True,
) -> tuple[Judgement, GateResult]:
    """Score `export` and an earlier version, and return the judgement with the scores.

    `is_served` is False for the best model so far, if that has been replaced.
    """
    if earlier:
        _warn_about_missing_evidence(run, serving, *earlier)
    test_set = _build_test_set(run, serving, earlier)
    result = GateResult(
        reason="",
        metric=gate_metric_name(test_set),
        examples=test_set.own.examples,
        left_out=sum(test_set.own.left_out.values()),
        left_out_because=test_set.own.left_out,
    )
    if not test_set.own.examples:
        error = _empty_test_set_error(test_set)
        result.reason = f"{error.cause} {error.remedy}"
        return Judgement(False, result.reason), result

    new = _score_export(run, export, is_new=True)
    if not is_served:
        # Each leaked example has been held against the first model that was trained on it.
        new.with_leaked = None
        rules = replace(rules, must_be_better=False)
    result.score = new.own.score.value
    rival = None
    if earlier:
        earlier_export = serving.export(earlier[0])
        old = _score_export(run, earlier_export, is_new=False)
        missing = _missing_labels(run, earlier_export, _export_labels(export))
        rival = Rival(f"version {earlier[0]}", old, sorted(missing))
        result.served_score = old.own.score.value
        if test_set.earlier and new.earlier and old.earlier:
            result.earlier_test = GateTest(
                score=new.earlier.score.value,
                served_score=old.earlier.score.value,
                examples=test_set.earlier.examples,
                left_out_because=test_set.earlier.left_out,
            )

    judgement = judge(test_set, new, rival, rules)
    result.lost_classes = list(judgement.lost_classes) or None
    result.reason = f"{judgement.reason} {describe_excluded(test_set.own.left_out)}".rstrip()
    return judgement, result


def _build_test_set(run: OpenRun, serving: ServingDir, served: ServedModel) -> GateTestSetSummary:
    """Write the gate's test set to the run's scratch space, and return a summary of it.

    This raises InputError if the served model cannot be compared with the run's.
    """
    evidence = Evidence({})
    if served:
        evidence = _fetch_served_evidence(run, serving, *served)
        _check_code_is_trusted(run, serving.export(served[0]))
    job = build_test_set_job(
        run.model_request(training=True),
        seen_by_served=evidence.seen,
        seen_by_ancestors=ancestor_hashes_file(run),
        match_normalized=not evidence.seen or "seen.v2.npy" in evidence.files,
        earlier_test=None if run.params.gate_new_test else evidence.test,
        allowed_lost=run.params.gate_allow_lost or [],
    )
    test_set = execute_job(run, job, GateTestSetSummary)
    if served:
        _check_is_comparable(serving.export(served[0]), test_set)
    return test_set


def _check_is_comparable(served_export: Location, test_set: GateTestSetSummary) -> None:
    """Raise InputError if the served model is for another task, or has none of the labels."""
    directory, manifest = find_export(served_export)
    if has_index(directory):
        raise InputError(
            f"{directory.parent} holds a search index, which a new model would leave behind.",
            "Give another --serving-dir. `t2tflow retrain --index-dir` keeps an index current.",
        )
    interface = manifest.interface
    if (
        interface is None
        or not interface.is_scorable
        or (interface.takes, interface.gives) != (test_set.takes, test_set.gives)
    ):
        raise InputError(
            f"{directory} is another kind of model, so the two cannot be compared.",
            "Give each kind of model a --serving-dir of its own.",
        )

    # Without a label in common the served model would score 0, and so lose to anything.
    served_labels = _export_labels(directory)
    if served_labels and test_set.labels and set(served_labels).isdisjoint(test_set.labels):
        raise InputError(
            f"{directory} predicts labels such as {served_labels[:3]}, and this data has none of "
            f"them, but {test_set.labels[:3]}.",
            "Check the data and --target-column. New labels need a --serving-dir of their own.",
        )


def _count_candidates(directory: RunDir) -> int:
    """Return the number of trials in the sweep that a run belongs to, or else 1."""
    if directory.path.parent.name != TRIALS:
        return 1
    trials = trial_dirs(RunDir(directory.path.parent.parent))
    return len(trials) if directory in trials else 1


def _evaluates_on_held_out_data(run: OpenRun) -> bool:
    """Return True if the run's evaluation data is held out of its training files."""
    return bool(run.recipe.own_data and not run.recipe.own_data.eval_data)


def _fetch_served_evidence(run: OpenRun, serving: ServingDir, version: int, model: str) -> Evidence:
    """Return the served model's training hashes and the test set that it was promoted on.

    This raises InputError if that test set has been lost, and the run has no fixed one instead.
    """
    evidence = fetch_evidence(serving, model, run.plan.data)
    # Examples that are held out of damaged files share their damage, and would let anything pass.
    needs_earlier_test = _evaluates_on_held_out_data(run) and not run.params.gate_new_test
    if evidence.lost_from and needs_earlier_test and version == serving.versions()[-1]:
        raise InputError(
            f"The examples that version {version} was promoted on are no longer in "
            f"{evidence.lost_from}, so the gate has nothing to check the new data against.",
            "Give the --data-dir that has them, or a fixed --eval-data. Or give --gate-new-test "
            "once, to trust the new data.",
        )
    return evidence


def _warn_about_missing_evidence(
    run: OpenRun, serving: ServingDir, version: int, model: str
) -> None:
    """Warn if the served model's training hashes or its test set were never stored."""
    evidence = find_evidence(serving, model, run.plan.data)
    if not evidence.seen:
        run.log(
            f"What version {version} was trained on is unknown, and may hold evaluation examples.",
            warning=True,
        )
    if _evaluates_on_held_out_data(run) and not evidence.test:
        run.log(
            f"The examples that version {version} was promoted on are not stored, so the new "
            "training files alone set the gate's test. --eval-data gives it a fixed one.",
            warning=True,
        )


def _check_code_is_trusted(run: OpenRun, served_export: Location) -> None:
    """Raise InputError if scoring the served model would run code that the user does not trust."""
    if not _may_score(run, served_export):
        raise InputError(
            f"{served_export} carries Python code other than this run's, and the gate would run "
            "it.",
            "Give --trust-code if you trust whoever can write to that directory.",
        )


def _may_score(run: OpenRun, export: Location) -> bool:
    """Return True if `export` carries no Python code, or only code that the user trusts."""
    return is_code_trusted(run, export) or not find_export(export)[1].usr_dir


def is_code_trusted(run: OpenRun, export: Location) -> bool:
    """Return True if the Python code in `export` may be run.

    It may with `--trust-code`, or if the export is the run's own or holds exactly the run's code.
    """
    if run.params.trust_code or export.parent == run.directory.exports:
        return True
    code_dir, usr_dir = export / PROBLEM_CODE, run.recipe.usr_dir
    in_export = {relative_name(file, code_dir): file_digest(file) for file in files_under(code_dir)}
    if not (usr_dir and in_export):
        return False
    package = stage_directory(usr_dir)
    in_run = {
        relative_name(file, package.parent): file_digest(file) for file in python_files(package)
    }
    return in_export == in_run


def _export_labels(export: Location) -> list[str]:
    """Return the labels that an export can predict, which are none unless it is a classifier."""
    targets = find_export(export)[1].encoders.get("targets")
    return targets.labels if targets else []


def _missing_labels(run: OpenRun, served_export: Location, labels: Iterable[str]) -> set[str]:
    """Return the served model's labels that are in neither `labels` nor `--gate-allow-lost`."""
    return set(_export_labels(served_export)).difference(labels, run.params.gate_allow_lost or ())


def _empty_test_set_error(test_set: GateTestSetSummary) -> InputError:
    """Return the error for a test set without examples, which says why they were left out."""
    reason = describe_excluded(test_set.own.left_out) or "There are no evaluation examples."
    return InputError(
        f"The gate has nothing to score on, so it cannot tell models apart. {reason}",
        "Give evaluation data that neither this model nor the one being served was trained on.",
    )


def _score_export(run: OpenRun, export: Location, *, is_new: bool) -> ExportScore:
    """Score `export` on the gate's test set. Raise RunFailedError if it refuses every input."""
    job = score_export_job(
        run.directory,
        export,
        run.recipe.speed,
        is_new=is_new,
        trusts_code=is_code_trusted(run, export),
    )
    scores = execute_job(run, job, ExportScore)
    refusals = f"{export} refuses {scores.refused:,} of the gate's {scores.num_inputs:,} inputs"
    if scores.refused == scores.num_inputs:
        raise RunFailedError(f"{refusals}.", "Check that both models take the same inputs.")
    if scores.refused:
        run.log(f"{refusals}, which count as wrong.", warning=True)
    return scores
