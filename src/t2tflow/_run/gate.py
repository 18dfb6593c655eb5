"""The gate: an export is served only if it is no worse than the model being served."""

from collections.abc import Iterable

from t2tflow._config.gate import SEEN_FILE, TEST_FILE, ExportScore, GateTestSetSummary
from t2tflow._evaluation.gate_rules import (
    Rules,
    forgotten,
    judge,
    left_out_in_words,
    lost_in_words,
    metric_of,
    too_few,
)
from t2tflow._records.evidence import (
    Evidence,
    FileName,
    fetch_evidence,
    find_evidence,
    keep_evidence,
    move_evidence_out,
)
from t2tflow._records.exports import PROBLEM_CODE, find_export
from t2tflow._records.serving_dir import Decision, ServingDir, model_of
from t2tflow._records.verdicts import note_verdict
from t2tflow._run.execution import execute
from t2tflow._run.jobs import build_test_set_job, score_export_job, staged_test_set
from t2tflow._run.parent import seen_by_ancestors
from t2tflow._run.retention import prune_versions
from t2tflow._run.run import OpenRun
from t2tflow._storage import Location, files_under, locate, name_under
from t2tflow._storage.digests import code_files, file_digest, value_digest
from t2tflow._storage.removal import remove_scratch
from t2tflow._storage.staging import stage_directory
from t2tflow.errors import InputError, RunFailedError
from t2tflow.results import GateResult, GateTest, StageResult

# A version, and its model.
Served = tuple[int, str] | None

# Scoring takes minutes and holds no lock, so that a rollback never has to wait for it.
_TRIES = 3


def decide(run: OpenRun, export: Location, stage: StageResult) -> Decision:
    serving = ServingDir(locate(str(run.params.serving_dir)))
    serving.remove_unfinished()
    move_evidence_out(serving, run.plan.data)
    for _ in range(_TRIES):
        if decision := _try_to_decide(run, serving, export, stage):
            state = serving.rejected().get(decision.model) or "promoted"
            note_verdict(run.directory, decision.model, state, serving.path)
            if keep := run.params.keep_versions:
                with serving.locked():
                    prune_versions(serving, run.plan.data, keep)
            return decision
    raise RunFailedError(
        f"The model in {serving.path} changed {_TRIES} times while this one was compared with it.",
        "Run the command again once no other run promotes to it.",
    )


def precheck_gate(run: OpenRun) -> None:
    """Before hours of training, make sure that the gate will be able to judge the result."""
    if not run.params.serving_dir:
        return
    serving = ServingDir(locate(run.params.serving_dir))
    serving.remove_unfinished()
    if run.directory.has_trained():
        return
    served = serving.served()
    test_set = _build_test_set(run, serving, served)
    remove_scratch(staged_test_set(run.directory))
    if not test_set.own.examples:
        raise _nothing_to_score_on(test_set)
    # These leave a model that is of use, so they end in a refusal and not in an error.
    if few := too_few(test_set.own, Rules(run.params.gate_tolerance)):
        run.say(
            f"The gate will refuse {'this' if served else 'the next'} model. {few}", warning=True
        )
    classes = run.statistics.profile.classes
    if served and classes and (lost := _lacking(run, serving.export(served[0]), classes)):
        run.say(f"The gate will refuse this model. {lost_in_words(sorted(lost))}", warning=True)


def _try_to_decide(
    run: OpenRun, serving: ServingDir, export: Location, stage: StageResult
) -> Decision | None:
    """None if another model came to be served in the meantime."""
    params, served = run.params, serving.served()
    # Only where they are given, so that refusals from before these options stand.
    allowances = [sorted(params.gate_allow_lost or ()), params.gate_new_test]
    allowances = allowances if any(allowances) else []
    decision = Decision(
        kind="refused",
        model=model_of(export),
        source=str(export),
        served_model=served[1] if served else None,
        terms=value_digest(run.scored_as(), params.gate_tolerance, params.gate_floor, *allowances),
        gate=GateResult(reason=""),
    )
    earlier = serving.decisions()
    if known := _known_outcome(decision, earlier, served):
        return known
    stage.status = "ran"
    if any(d.kind == "rolled_back" and d.served_model == decision.model for d in earlier):
        decision.gate.reason = (
            "This model was rolled back. `t2tflow rollback --to` serves it again."
        )
    else:
        had_its_turn = any(
            d.kind == "promoted"
            and d.model == decision.model
            and d.gate.version in serving.versions()
            for d in earlier
        )
        rules = Rules(params.gate_tolerance, params.gate_floor, must_be_better=had_its_turn)
        passes, decision.gate = _compare(run, serving, export, served, rules)
        decision.kind = "promoted" if passes else "refused"
    with serving.locked():
        if serving.served() != served:
            return None
        if decision.kind == "promoted":
            staged = staged_test_set(run.directory)
            files: dict[FileName, Location] = {
                "seen.v2.npy": staged / SEEN_FILE,
                "test.json": staged / TEST_FILE,
            }
            keep_evidence(serving, decision.model, run.plan.data, files)
            serving.add_version(export, decision)
        else:
            serving.record(decision)
    remove_scratch(staged_test_set(run.directory))
    return decision


def _known_outcome(new: Decision, earlier: list[Decision], served: Served) -> Decision | None:
    """An outcome that stands."""
    own = [decision for decision in reversed(earlier) if decision.model == new.model]
    if served and served[1] == new.model:
        scored = next((d.gate for d in own if d.kind == "promoted"), new.gate)
        news = {"version": served[0], "reason": "This model is being served already."}
        return new.model_copy(update={"kind": "promoted", "gate": scored.model_copy(update=news)})
    for decision in own:
        question = decision.kind, decision.served_model, decision.terms
        if question == ("refused", new.served_model, new.terms):
            return decision
    return None


def _build_test_set(run: OpenRun, serving: ServingDir, served: Served) -> GateTestSetSummary:
    evidence = _evidence_of(run, serving, *served) if served else Evidence({})
    if served:
        _check_may_run_code(run, serving.export(served[0]))
    job = build_test_set_job(
        run.model_request(training=True),
        seen_by_served=evidence.seen,
        seen_by_ancestors=seen_by_ancestors(run),
        loosely=not evidence.seen or "seen.v2.npy" in evidence.files,
        earlier_test=None if run.params.gate_new_test else evidence.test,
        allowed_lost=run.params.gate_allow_lost or [],
    )
    test_set = execute(run, job, GateTestSetSummary)
    if served:
        directory, manifest = find_export(serving.export(served[0]))
        if manifest.interface is None or (
            manifest.interface.takes,
            manifest.interface.gives_labels,
        ) != (test_set.takes, test_set.wants_labels):
            raise InputError(
                f"{directory} is another kind of model, so the two cannot be compared.",
                "Give each kind of model a --serving-dir of its own.",
            )
        # The served model would score 0, and so lose to anything.
        known = _labels_of(directory)
        if known and test_set.labels and set(known).isdisjoint(test_set.labels):
            raise InputError(
                f"{directory} answers with labels such as {known[:3]}, and this data has none of "
                f"them, but {test_set.labels[:3]}.",
                "Check the data and --target-column. New labels need a --serving-dir of their own.",
            )
    return test_set


def _tests_on_training_files(run: OpenRun) -> bool:
    """Return True if the run's evaluation data is held out of its training files."""
    return bool(run.recipe.own_data and not run.recipe.own_data.eval_data)


def _evidence_of(run: OpenRun, serving: ServingDir, version: int, model: str) -> Evidence:
    evidence = fetch_evidence(serving, model, run.plan.data)
    # Examples that are held out of damaged files share their damage, and would let anything pass.
    if evidence.lost_from and _tests_on_training_files(run) and not run.params.gate_new_test:
        raise InputError(
            f"The examples that version {version} was promoted on are no longer in "
            f"{evidence.lost_from}, so the gate has nothing to check the new data against.",
            "Give the --data-dir that has them, or a fixed --eval-data. Or give --gate-new-test "
            "once, to trust the new data.",
        )
    return evidence


def _check_may_run_code(run: OpenRun, served: Location) -> None:
    if not _trusts_code_of(run, served) and find_export(served)[1].usr_dir:
        raise InputError(
            f"{served} carries Python code other than this run's, and the gate would run it.",
            "Give --trust-code if you trust whoever can write to that directory.",
        )


def _trusts_code_of(run: OpenRun, export: Location) -> bool:
    """Return True with the user's consent, or if the export carries just the run's own code."""
    if run.params.trust_code or export.parent == run.directory.exports:
        return True
    code, own = export / PROBLEM_CODE, run.recipe.usr_dir
    carried = {name_under(file, code): file_digest(file) for file in files_under(code)}
    if not (own and carried):
        return False
    package = stage_directory(own)
    return carried == {name_under(f, package.parent): file_digest(f) for f in code_files(package)}


def _labels_of(export: Location) -> list[str]:
    targets = find_export(export)[1].encoders.get("targets")
    return targets.labels if targets else []


def _lacking(run: OpenRun, served: Location, labels: Iterable[str]) -> set[str]:
    return set(_labels_of(served)).difference(labels, run.params.gate_allow_lost or ())


def _nothing_to_score_on(test_set: GateTestSetSummary) -> InputError:
    why = left_out_in_words(test_set.own.left_out) or "There are no evaluation examples."
    return InputError(
        f"The gate has nothing to score on, which is too few to tell models apart. {why}",
        "Give evaluation data that neither this model nor the one being served was trained on.",
    )


def _warn_of_gaps(run: OpenRun, serving: ServingDir, version: int, model: str) -> None:
    evidence = find_evidence(serving, model, run.plan.data)
    if not evidence.seen:
        run.say(
            f"What version {version} was trained on is unknown, and may hold evaluation examples.",
            warning=True,
        )
    if _tests_on_training_files(run) and not evidence.test:
        run.say(
            f"The examples that version {version} was promoted on are not on record, so the new "
            "training files alone set the gate's test. --eval-data gives it a fixed one.",
            warning=True,
        )


def _score(run: OpenRun, export: Location, *, is_new: bool) -> ExportScore:
    trusts_code = _trusts_code_of(run, export)
    job = score_export_job(
        run.directory, export, run.recipe.speed, is_new=is_new, trusts_code=trusts_code
    )
    outcome = execute(run, job, ExportScore)
    refusals = f"{export} refuses {outcome.refused:,} of the gate's {outcome.asked:,} inputs"
    if outcome.refused == outcome.asked:
        raise RunFailedError(f"{refusals}.", "Check that both models take the same inputs.")
    if outcome.refused:
        run.say(f"{refusals}, which count as wrong.", warning=True)
    return outcome


def _compare(
    run: OpenRun, serving: ServingDir, export: Location, served: Served, rules: Rules
) -> tuple[bool, GateResult]:
    if served:
        _warn_of_gaps(run, serving, *served)
    if run.recipe.parent and not seen_by_ancestors(run):
        run.say(
            "What the parent was trained on is unknown, and may hold evaluation examples.",
            warning=True,
        )
    test_set = _build_test_set(run, serving, served)
    result = GateResult(
        reason="",
        metric=metric_of(test_set),
        examples=test_set.own.examples,
        left_out=sum(test_set.own.left_out.values()),
        left_out_because=test_set.own.left_out,
    )
    if not test_set.own.examples:
        refusal = _nothing_to_score_on(test_set)
        result.reason = f"{refusal.cause} {refusal.remedy}"
        return False, result
    new, old, lost = _score(run, export, is_new=True), None, []
    result.score = new.own.score
    if served:
        old = _score(run, serving.export(served[0]), is_new=False)
        lacking = _lacking(run, serving.export(served[0]), _labels_of(export))
        lost = sorted(lacking | forgotten(new, old))
        result.served_score, result.lost_classes = old.own.score, lost or None
        if test_set.earlier and new.earlier and old.earlier:
            result.earlier_test = GateTest(
                score=new.earlier.score,
                served_score=old.earlier.score,
                examples=test_set.earlier.examples,
                left_out_because=test_set.earlier.left_out,
            )
    passes, result.reason = judge(test_set, new, old, lost, rules)
    result.reason = f"{result.reason} {left_out_in_words(test_set.own.left_out)}".rstrip()
    return passes, result
