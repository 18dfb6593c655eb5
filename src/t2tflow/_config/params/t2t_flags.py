"""Which of `t2t-trainer`'s flags can be passed on, and what to use in place of the others."""

from collections.abc import Iterator, Mapping

from t2tflow._config.hparams import is_true
from t2tflow._config.params.base import path_from
from t2tflow._config.params.ignored import Idle
from t2tflow._storage import Location

_SET_BY_PIPELINE = "The pipeline sets it itself."
_CLUSTER = "Describe the cluster with --num-masters, --num-workers and --num-ps."
_EARLY_STOPPING = "Use --evaluator with --early-stopping-patience and --best-metric."
_DECODE = "Use `t2tflow predict EXPORT_DIR < inputs > answers`."

# T2T's flags that have another name here, or that would have no effect.
REPLACED = {
    "random_seed": "Use --seed.",
    "local_eval_frequency": "Use --checkpoint-steps.",
    "iterations_per_loop": "Use --checkpoint-steps.",
    "schedule": "Use `t2tflow run`, or one of `datagen`, `train`, `evaluate` and `export`.",
    "generate_data": "`t2tflow run` generates the data when it is needed.",
    "export_saved_model": "`t2tflow run` exports unless --no-export is given.",
    "registry_help": "Use `t2tflow list`.",
    **dict.fromkeys(("job_dir", "job-dir"), "Use --output-dir."),
    "eval_run_autoregressive": "Use --hparams eval_run_autoregressive=True.",
    "hparams_range": "Use `t2tflow sweep --hparams-range`.",
    "worker_replicas": "Use --num-workers, which counts the workers beside the master.",
    "ps_replicas": "Use --num-ps.",
    **dict.fromkeys(("master", "worker_id", "worker_job", "ps_job"), _CLUSTER),
    **dict.fromkeys(("std_server_protocol", "optionally_use_dist_strat"), _SET_BY_PIPELINE),
    **dict.fromkeys(("eval_throttle_seconds", "eval_timeout_mins"), "Use --evaluator."),
    **dict.fromkeys(("decode_from_file", "decode_to_file", "decode_reference"), _DECODE),
    **dict.fromkeys(
        (
            f"eval_early_stopping_{name}"
            for name in ("steps", "metric", "metric_delta", "metric_minimize")
        ),
        _EARLY_STOPPING,
    ),
    **dict.fromkeys(("tfdbg", "profile"), "Use --t2t-flag dbgprofile=true for a timeline."),
    "xla_compile": "T2T ignores it. Use --xla.",
}

_UNSUPPORTED_PREFIXES = (
    "autotune_",
    "cloud_",
    "export_saved_model_",
    "tpu_",
    "use_guarantee_",
    "use_tpu",
)

# These change how a run executes and not what it learns, so they may differ when it resumes.
OPERATIONAL = frozenset(
    {
        "dbgprofile",
        "enable_graph_rewriter",
        "eval_use_test_set",
        "gpu_order",
        "inter_op_parallelism_threads",
        "intra_op_parallelism_threads",
        "keep_checkpoint_every_n_hours",
        "keep_checkpoint_max",
        "log_device_placement",
        "log_step_count_steps",
        "save_checkpoints_secs",
        "worker_gpu_memory_fraction",
        "xla_jit_level",
    }
)

PASSED_ON = OPERATIONAL | {"gpu_automatic_mixed_precision", "warm_start_from"}

# Whether these have an effect depends on the run.
MAY_BE_IDLE = frozenset(
    {"gpu_automatic_mixed_precision", "gpu_order", "worker_gpu_memory_fraction", "xla_jit_level"}
)


def anchor(folder: Location, flag: str) -> str:
    """Of the trainer's own flags, one is a path."""
    name, _, value = flag.partition("=")
    return f"{name}={path_from(folder, value)}" if name.lstrip("-") == "warm_start_from" else flag


def advice_for(flag: str) -> str | None:
    """What to do in place of setting `flag`, or None if it can be passed on."""
    if flag.startswith(_UNSUPPORTED_PREFIXES):
        return "t2tflow trains on CPUs and GPUs, and not on TPUs or Cloud ML Engine."
    return REPLACED.get(flag)


def idle_in_training(flags: Mapping[str, str], gpus: int, *, xla: bool) -> Iterator[Idle]:
    """Those that TensorFlow or T2T would pass over, with so many GPUs for each trainer."""

    def idle(name: str, reason: str, instead: str = "") -> Idle:
        return Idle("trainer flag", name, flags[name], reason, instead)

    no_gpu = "it is about GPUs, and this run has none", "Or give --worker-gpu."
    if not gpus and is_true(flags.get("gpu_automatic_mixed_precision", "")):
        yield idle("gpu_automatic_mixed_precision", *no_gpu)
    if not gpus and "worker_gpu_memory_fraction" in flags:
        yield idle("worker_gpu_memory_fraction", *no_gpu)
    if order := flags.get("gpu_order"):
        if not gpus:
            yield idle("gpu_order", *no_gpu)
        elif sorted(order.split(" ")) != sorted(map(str, range(gpus))):
            reason = f"it has to hold each number from 0 to {gpus - 1}, with spaces between"
            yield idle("gpu_order", reason, "CUDA_VISIBLE_DEVICES chooses the GPUs.")
    level = flags.get("xla_jit_level", "").strip()
    if xla and level not in ("", "1"):
        yield idle("xla_jit_level", "--xla sets it to 1")
    elif not xla and level in ("1", "2"):
        if not gpus:
            yield idle("xla_jit_level", "it compiles only for GPUs", "--xla does for CPUs too.")
        elif is_true(flags.get("enable_graph_rewriter", "")):
            yield idle("xla_jit_level", "T2T drops it for enable_graph_rewriter", "Use --xla.")
