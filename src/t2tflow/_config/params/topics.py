"""Groups the parameters into topics, for the help, Prefect's form and the reference page."""

from pydantic import BaseModel

# Maps the first parameter of each topic to the topic, which lasts until the next one begins.
_TOPICS = {
    "config": "model",
    "train_data": "your own data",
    "data_dir": "directories",
    "train_steps": "length",
    "backend": "cluster",
    "startup_timeout": "recovery",
    "evaluator": "choosing a checkpoint",
    "no_tuning": "speed",
    "restart": "stages",
    "serving_dir": "the gate",
    "tensorboard": "TensorBoard",
    "mlflow": "MLflow and Prefect",
    "image": "Kubernetes",
    "hparams_sets": "sweeps",
    "keep_runs": "schedules",
    "index_dir": "search",
    "monolingual": "back-translation",
    "teacher": "distillation",
}
_COMMON_PARAMETERS = (
    "train_data",
    "train_targets",
    "eval_data",
    "problem",
    "data_dir",
    "output_dir",
    "train_steps",
    "time_budget",
    "model",
    "hparams_set",
    "hparams",
    "config",
)


def topic_by_parameter(model: type[BaseModel]) -> dict[str, str]:
    """Map each parameter of `model` to the topic that it is listed under."""
    topics = {}
    current = ""
    for name in model.model_fields:
        current = _TOPICS.get(name, current)
        topics[name] = current
    return topics


def main_parameters(model: type[BaseModel]) -> list[str]:
    """Return the parameters that most users need, plus the key ones of the model's flow."""
    for name in ("monolingual", "teacher"):
        if name in model.model_fields:
            return [name, *(other for other in _COMMON_PARAMETERS if other != "problem")]
    if "grid" in model.model_fields:
        return [*_COMMON_PARAMETERS, "search", "samples", "grid", "hparams_sets"]
    if "keep_runs" in model.model_fields:
        return [*_COMMON_PARAMETERS, "serving_dir", "keep_runs"]
    return list(_COMMON_PARAMETERS)


def capitalized(text: str) -> str:
    """Return `text` with its first letter in upper case, and the rest unchanged."""
    return text[0].upper() + text[1:]
