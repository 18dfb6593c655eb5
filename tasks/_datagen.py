"""The datagen task, which turns raw data into shards and a vocabulary."""

import fnmatch

from t2tflow._records.text_profile import TextProfile
from t2tflow._reports.data_summary import dataset_warnings, describe_dataset
from t2tflow._run.datasets import find_or_generate_dataset
from t2tflow._run.planning.user_data import describe_task
from t2tflow.results import Dataset
from t2tflow.tasks._open_run import Run
from t2tflow.tasks._stage_task import stage_task


@stage_task
def datagen(run: Run) -> Dataset:
    """Generate the shards and the vocabulary, unless the data directory has them already.

    Args:
        run: The run that `open_run` opened.

    Returns:
        The dataset, which any run with the same data and `data_dir` can train on.

    Raises:
        InputError: The data cannot be read or used.
        RunFailedError: The stage's job failed.
        RunCancelledError: The run was stopped.

    Example:
        with open_run(params, stages=["datagen"]) as run:
            print(datagen(run).summary.examples)
    """
    with run._opened.task("datagen") as opened:
        if user_data := opened.recipe.own_data:
            opened.log(describe_task(user_data))
            if not run.params.train_data:
                paths = ", ".join(map(str, user_data.train_data))
                opened.log(f"The stored training data is {paths}.")

        with opened.stage("datagen") as stage:
            if find_or_generate_dataset(opened):
                stage.status = "ran"
            summary = run.result.data
            assert opened.dataset and summary
            for text in describe_dataset(summary).values():
                opened.log(f"datagen: {text}")
            shards = opened.plan.data.shards_dir(opened.dataset)
            if opened.recipe.builds_vocabulary:
                for name in fnmatch.filter(opened.statistics.vocabulary, "vocab.*"):
                    size = (shards / name).read_bytes().count(b"\n")
                    opened.log(f"datagen: the vocabulary has {size:,} subwords")
            if opened.has_text_profile and (
                profile := TextProfile.read(shards / TextProfile.file_name)
            ):
                opened.log(f"datagen: {profile.describe()}")
            for text in opened.statistics.profile.warnings + dataset_warnings(summary):
                opened.log(text, warning=True)
        return Dataset(id=opened.dataset.id, path=str(run.result.data_dir), summary=summary)
