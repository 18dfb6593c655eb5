"""Tests of the public tasks in flows that users write."""

import asyncio
import itertools
import os
import signal
import threading
import time
from contextlib import contextmanager, suppress

import pytest
from helpers import stages, steps_of, t2tflow
from prefect import flow, task, unmapped
from prefect.client.orchestration import get_client
from prefect.exceptions import CancelledRun
from prefect.runtime import flow_run
from prefect.states import Cancelling

from benchmarks.harness import read_status, wait_for
from t2tflow import flows
from t2tflow._prefect.server import prefect_api
from t2tflow._run.planning import plan
from t2tflow.errors import InputError, RunCancelledError, RunFailedError
from t2tflow.params import Params, SweepParams
from t2tflow.results import Checkpoint, Export
from t2tflow.tasks import datagen, evaluate, export, gate, open_run, train


@pytest.fixture(autouse=True)
def client():
    with prefect_api(), get_client(sync_client=True) as client:
        yield client


def in_a_flow(body, **options):
    return flow(lambda: body(), name="mine", **options)()


def beside(given, name, **more):
    return Params(**given | {"output_dir": f"{given['output_dir']}-{name}"} | more)


@contextmanager
def once_training(out, act):
    def wait_and_act():
        wait_for(lambda: read_status(out)["global_step"], seconds=60)
        act()

    thread = threading.Thread(target=wait_and_act)
    thread.start()
    yield
    thread.join()


def test_tasks_chain_their_results_and_the_pipeline_reuses_their_work(given, out):
    given["serving_dir"] = str(out.parent / "serving")

    def body():
        with open_run(Params(**given)) as run:
            checkpoint = train(run, datagen(run))
            assert (checkpoint.step, checkpoint.path) == (80, str(out / "model.ckpt-80"))
            assert evaluate(run, checkpoint).metrics["accuracy"] == 0.5
            assert read_status(out)["status"] == "running"
            assert "Another run" in t2tflow("train", "--output-dir", out, status=2).stderr
            return run.result, gate(run, export(run, checkpoint))

    result, verdict = in_a_flow(body)
    assert (verdict.promoted, verdict.version, result.status) == (True, 1, "succeeded")
    assert set(stages(result).values()) == {"ran"} and (out / "report.html").is_file()
    assert stages(flows.pipeline(**given)) == dict.fromkeys(result.stages, "reused")


def test_prefect_records_the_task_graph_and_names_runs_after_their_directory(given, client):
    def body():
        flows.pipeline(**given | {"output_dir": f"{given['output_dir']}-{{odd}}"})
        return flow_run.id

    parent = in_a_flow(body)
    (subflow,) = (run for run in client.read_flow_runs() if run.name == "out-{odd}")
    assert str(client.read_task_run(subflow.parent_task_run_id).flow_run_id) == parent

    def finished():
        runs = client.read_task_runs()
        found = [r for r in runs if r.flow_run_id == subflow.id and r.state.is_completed()]
        return len(found) == 4 and {run.id: run for run in found}

    runs = wait_for(finished, seconds=60, pause=0.3)
    graph = {
        run.name: [runs[i.id].name for inputs in run.task_inputs.values() for i in inputs]
        for run in runs.values()
    }
    names = [f"{stage}-out-{{odd}}" for stage in ("datagen", "train", "evaluate", "export")]
    assert graph == {name: names[:place][-1:] for place, name in enumerate(names)}


def test_a_run_is_planned_once(given, monkeypatch):
    made, make = [], plan.make_recipe
    monkeypatch.setattr(plan, "make_recipe", lambda *a, **k: made.append(1) or make(*a, **k))
    flows.pipeline(**given)
    t2tflow("run", "--output-dir", given["output_dir"])
    assert len(made) == 2


def test_a_plan_made_stale_by_another_run_is_recomputed(given):
    early = plan.make_plan(Params(**given | {"hparams": "quality=0.1"}))
    flows.pipeline(**given)
    with pytest.raises(InputError, match="hparam quality: was None"):
        flows.pipeline.run_plan(early, {})


def test_a_failure_that_the_flow_catches_fails_only_that_run(given, out):
    def body():
        with open_run(beside(given, "a", hparams="fails=1")) as a, open_run(Params(**given)) as b:
            dataset = datagen(a)
            with pytest.raises(RunFailedError, match="diverged") as caught:
                train(a, dataset)
            train(b, dataset)
        assert caught.value.result is a.result

    in_a_flow(body)
    failed = read_status(out.with_name("out-a"))
    assert (failed["status"], failed["stages"]["train"]["status"]) == ("failed", "failed")
    assert "diverged" in failed["error"] and read_status(out)["status"] == "succeeded"


def test_a_user_exception_propagates_unchanged_and_stops_the_running_task(given, out):
    def body():
        with open_run(Params(**given, hparams="endless=1")) as run:
            train.submit(run, datagen(run))
            wait_for(lambda: read_status(out)["global_step"], seconds=60)
            raise ConnectionResetError("the warehouse hung up")

    with pytest.raises(ConnectionResetError):
        in_a_flow(body)
    status = read_status(out)
    assert (status["status"], status["error"]) == ("failed", "the warehouse hung up")
    assert steps_of(out) == [7]


def called(given):
    with open_run(Params(**given)) as run:
        train(run, datagen(run))


def submitted(given):
    with open_run(Params(**given)) as run:
        train.submit(run, datagen(run))


def as_subflow(given):
    flows.pipeline(**given)


@pytest.mark.parametrize(
    ("how", "way"),
    [
        *itertools.product(["ctrl-c", "sigterm", "prefect"], [called, submitted]),
        *itertools.product(["ctrl-c", "prefect"], [as_subflow]),
    ],
)
def test_a_cancel_saves_a_checkpoint_and_cancels_the_flow(given, out, client, how, way):
    ids = []

    def body():
        ids.append(flow_run.id)
        way(given | {"hparams": "endless=1"})

    def cancel():
        if how == "prefect":
            client.set_flow_run_state(ids[0], Cancelling())
        else:
            os.kill(os.getpid(), signal.SIGINT if how == "ctrl-c" else signal.SIGTERM)

    with once_training(out, cancel), pytest.raises(RunCancelledError):
        in_a_flow(body, retries=1)
    assert (read_status(out)["status"], steps_of(out), len(ids)) == ("cancelled", [7], 1)
    assert client.read_flow_run(ids[0]).state.is_cancelled()


def test_a_flow_can_continue_after_one_of_its_runs_is_cancelled(given, out):
    def body():
        endless = open_run(Params(**given, hparams="endless=1"))
        with suppress(RunCancelledError), endless as run:
            train(run, datagen(run))
        with open_run(beside(given, "next")) as run:
            return train(run).step

    with once_training(out, (out / "t2tflow" / "cancel").touch):
        assert in_a_flow(body) == 80
    assert read_status(out)["status"] == "cancelled"


def test_results_from_another_run_are_refused(given, out, tmp_path):
    given["serving_dir"] = str(tmp_path / "serving")

    def body():
        elsewhere = beside(given, "c", data_dir=tmp_path / "other")
        with open_run(Params(**given)) as a, open_run(beside(given, "b")) as b:
            dataset = datagen(a)
            checkpoint = train(a, dataset)
            with pytest.raises(InputError, match="no trained checkpoint"):
                evaluate(b)
            train(b, dataset)
            for stage in (evaluate, export):
                with pytest.raises(InputError, match="not a checkpoint of the run in"):
                    stage(b, checkpoint)
            with pytest.raises(InputError, match="not an export of the run in"):
                gate(b, export(a, checkpoint))
        with pytest.raises(InputError, match="same data_dir"), open_run(elsewhere) as c:
            train(c, dataset)
        with pytest.raises(InputError, match="inside the block of `open_run`"):
            evaluate(a, checkpoint)

    in_a_flow(body)
    assert read_status(out)["status"] == "succeeded"


def test_invalid_task_calls_are_refused_and_leave_the_run_unchanged(given, out):
    before = flows.pipeline(**given)

    def body():
        with pytest.raises(InputError, match="give serving_dir"), open_run(Params(**given)) as run:
            gate(run, Export(checkpoint=Checkpoint(step=1, path=""), path=""))
        anew = open_run(Params(**given, restart=True))
        with pytest.raises(InputError, match="Call `train` first"), anew as run:
            evaluate(run)
        with open_run(Params(**given)):
            pass
        for wrong in (given, SweepParams(grid="a=1")):
            with pytest.raises(InputError, match="takes the `Params` of one run"):
                open_run(wrong).__enter__()
        with pytest.raises(InputError, match="not a list of stages"):
            open_run(Params(**given), stages=["trian"]).__enter__()

    in_a_flow(body)
    assert read_status(out) == before.model_dump(mode="json") and steps_of(out) == [80]


def test_a_run_succeeds_if_its_task_succeeds_on_a_retry(given, out, data):
    data.rename(late := data.with_name("late"))
    threading.Timer(1, late.rename, [data]).start()

    def body():
        with open_run(Params(**given)) as run:
            train(run, datagen.with_options(retries=30, retry_delay_seconds=0.3)(run))

    in_a_flow(body)
    assert read_status(out)["status"] == "succeeded"


def test_a_subflow_waits_for_the_task_that_makes_its_data(given, data):
    given = {k: v for k, v in given.items() if k != "problem"} | {"train_data": f"{data}.txt"}

    @task
    def fetch():
        time.sleep(0.3)
        data.with_suffix(".txt").write_text("a line of text\n" * 20)

    assert in_a_flow(lambda: flows.datagen(**given, wait_for=[fetch.submit()])).data


def test_quantizing_creates_a_new_model_version_and_persists_until_undone(given, tmp_path):
    def run(**more):
        result = flows.pipeline(**given, serving_dir=str(tmp_path / "serving"), **more)
        return stages(result)["export"], result.gate.version

    assert [run(), run(quantize="int8"), run()] == [("ran", 1), ("ran", 2), ("reused", 2)]
    assert run(quantize="none")[0] == "ran"
    other = given | {"model": "lstm_seq2seq", "output_dir": str(tmp_path / "other")}
    with pytest.raises(InputError, match="--quantize applies to the fast engine"):
        flows.pipeline(**other, quantize="int8")


def test_ctrl_c_reaches_a_run_that_a_task_opened_in_its_thread(given, out):
    def body():
        task(called).submit(given | {"hparams": "endless=1"}).result()

    ctrl_c = once_training(out, lambda: os.kill(os.getpid(), signal.SIGINT))
    with ctrl_c, pytest.raises(CancelledRun):
        in_a_flow(body)
    assert (read_status(out)["status"], steps_of(out)) == ("cancelled", [7])


def test_a_flow_that_catches_ctrl_c_from_a_subflow_still_returns(given, out):
    def body():
        with suppress(RunCancelledError):
            flows.pipeline(**given, hparams="endless=1")
        return "tidied up"

    with once_training(out, lambda: os.kill(os.getpid(), signal.SIGINT)):
        assert in_a_flow(body) == "tidied up"


def test_a_timeout_in_prefect_saves_a_checkpoint(given, out):
    def body():
        with open_run(Params(**given, hparams="endless=1")) as run:
            train.with_options(timeout_seconds=2)(run, datagen(run))

    with pytest.raises(TimeoutError):
        in_a_flow(body)
    status = read_status(out)
    assert (status["status"], status["stages"]["train"]["status"]) == ("failed", "failed")
    assert steps_of(out) == [7]


def test_a_run_waits_for_submitted_tasks_and_fails_if_one_could_not_run(given, out):
    def body():
        with open_run(Params(**given)) as a, open_run(beside(given, "b")) as b:
            trained = train.map([a, b], unmapped(datagen.submit(a)))
            export.submit(a, trained[0])
            export.with_options(retries=1).submit(b, wait_for=[task(lambda: 1 / 0).submit()])
        return a.result, b.result

    done, undone = in_a_flow(body)
    assert (done.status, list(done.stages)) == ("succeeded", ["datagen", "train", "export"])
    assert undone.status == "failed" and "export did not run" in undone.error


def test_a_wrong_argument_type_is_reported_and_does_not_fail_the_run(given, out):
    def body():
        with open_run(Params(**given)) as run:
            dataset = datagen(run)
            checkpoint = train(run, dataset)
            for stage, *arguments in (
                (evaluate, run, checkpoint.path),
                (export, run, ""),
                (export, run, dataset),
                (train, dataset, run),
                (datagen, run.params),
            ):
                with pytest.raises(InputError, match=f"{stage.name} was given a"):
                    stage(*arguments)

    in_a_flow(body)
    assert read_status(out)["status"] == "succeeded"


def test_a_result_describes_one_checkpoint_and_replaced_weights_are_refused(given, out):
    params = Params(**given, serving_dir=out.with_name("serving"))

    def body():
        with open_run(params) as run:
            old = train(run, datagen(run))
        with open_run(params.model_copy(update={"train_steps": 160})) as run:
            new = train(run)
            gate(run, export(run, evaluate(run, old).checkpoint))
            train(run)
        result = run.result
        assert (result.checkpoint, result.metrics, result.promoted) == (new.path, {}, None)
        assert stages(result)["train"] == "ran"
        anew = open_run(params.model_copy(update={"restart": True, "hparams": "quality=0.1"}))
        with pytest.raises(InputError, match="other weights"), anew as run:
            assert train(run).path == old.path
            export(run, old)

    in_a_flow(body)


def test_datagen_alone_leaves_the_status_of_a_trained_run(given, out):
    before = flows.pipeline(**given)
    flows.datagen(**given)
    assert read_status(out) == before.model_dump(mode="json")


def test_an_async_flow_creates_a_summary_artifact(given, out, client):
    @flow
    async def mine():
        called(given)
        return flow_run.id

    run_id = asyncio.run(mine())
    kinds = {found.type for found in client.read_artifacts() if str(found.flow_run_id) == run_id}
    assert "markdown" in kinds
