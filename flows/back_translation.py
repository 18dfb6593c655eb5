"""The back-translation flow, which lets a translator learn from text in its target language."""

from t2tflow._prefect.flow import t2t_flow
from t2tflow.params import BackTranslateParams
from t2tflow.results import RunResult
from t2tflow.tasks import datagen, open_chain, predict, train_and_export

__all__ = ["back_translate"]


@t2t_flow(BackTranslateParams)
def back_translate(params: BackTranslateParams) -> RunResult:
    """Train a reverse model, translate monolingual text with it, and train on all the pairs.

    Takes the fields of `BackTranslateParams` as keyword arguments, and returns the `RunResult` of
    the final run. Raises the same errors as `pipeline`, and resumes as it does.

    ```python
    back_translate(train_data="en-de.tsv", monolingual="news.de", data_dir="data", output_dir="out")
    ```
    """
    with open_chain(params) as chain:
        with chain.open_helper_run("reverse", reverse=not params.reverse) as reverse:
            model = train_and_export(reverse, datagen(reverse))
            text = params.monolingual
            pairs = predict(
                reverse, model, text, beam_size=1, drop_degenerate=True, budget_share=0.5
            )

        # The predictions become the inputs, so that the final model learns to write real text.
        with chain.open_run(synthetic_data=pairs.path, synthetic_targets=pairs.inputs_path) as run:
            train_and_export(run, datagen(run, wait_for=[pairs]))
    return run.result
