"""The datagen task."""

from t2tflow._reports.data_summary import concerns, in_words
from t2tflow._run.datasets import find_or_generate
from t2tflow._run.planning.user_data import describe_task, hint_at_aligned_files
from t2tflow.results import Dataset
from t2tflow.tasks._open_run import Run
from t2tflow.tasks._stage_task import stage_task


@stage_task
def datagen(run: Run) -> Dataset:
    """Generate the shards and the vocabulary, unless the data directory has them already."""
    with run._opened.task("datagen") as opened:
        if own := opened.recipe.own_data:
            opened.say(describe_task(own))
            if not run.params.train_data:
                opened.say(f"The data on record is {', '.join(map(str, own.train_data))}.")
            if hint := hint_at_aligned_files(own, run.params):
                opened.say(hint, warning=True)
        with opened.stage("datagen") as stage:
            if find_or_generate(opened):
                stage.status = "ran"
            summary = run.result.data
            assert opened.dataset and summary
            for text in in_words(summary).values():
                opened.say(f"datagen: {text}")
            for text in opened.statistics.profile.warnings + concerns(summary):
                opened.say(text, warning=True)
        return Dataset(id=opened.dataset.id, path=str(run.result.data_dir), summary=summary)
