"""How the parameters are presented: in the help, in Prefect's form and on the reference page."""

from pydantic import BaseModel

# Each topic runs from the named parameter up to the next topic's.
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
}
_MOST_NEEDED = (
    "train_data",
    "train_targets",
    "eval_data",
    "problem",
    "data_dir",
    "output_dir",
    "train_steps",
    "model",
    "hparams_set",
    "hparams",
    "config",
    "restart",
)


def topics_of(model: type[BaseModel]) -> dict[str, str]:
    """From each parameter to its topic."""
    topic = ""
    return {name: (topic := _TOPICS.get(name, topic)) for name in model.model_fields}


def leading(model: type[BaseModel]) -> list[str]:
    """The dozen that most people need, and those that a sweep or a series is about."""
    own = ["hparams_sets", "grid"] * ("grid" in model.model_fields)
    if "keep_runs" in model.model_fields:
        own = own or ["serving_dir", "keep_runs"]
    return [*_MOST_NEEDED, *own]


def capitalized(text: str) -> str:
    return text[0].upper() + text[1:]
