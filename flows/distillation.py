"""The distillation flow, which teaches a small, fast translator what a larger one has learnt."""

from t2tflow._prefect.flow import t2t_flow
from t2tflow.params import DistillParams
from t2tflow.results import RunResult
from t2tflow.tasks import compare, datagen, open_chain, predict, train_and_export

__all__ = ["distill"]


@t2t_flow(DistillParams)
def distill(params: DistillParams) -> RunResult:
    """Have a teacher translate the training inputs, train a student on them, and compare the two.

    Takes the fields of `DistillParams` as keyword arguments, and returns the student's `RunResult`.
    Raises the same errors as `pipeline`, and resumes as it does.

    ```python
    print(distill(teacher="out", output_dir="student").comparison)
    ```
    """
    with open_chain(params) as chain:
        with chain.open_helper_run("teacher", stages=["predict"]) as teacher:
            model, trust_code = params.teacher, params.trust_code
            pairs = predict(
                teacher, model, drop_degenerate=True, budget_share=1, trust_code=trust_code
            )

        with chain.open_run(synthetic_data=pairs.inputs_path, synthetic_targets=pairs.path) as run:
            student = train_and_export(run, datagen(run, wait_for=[pairs]))
            if student and model:
                compare(run, student, model, trust_code=trust_code)
    return run.result
