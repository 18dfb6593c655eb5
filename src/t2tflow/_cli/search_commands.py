"""The commands `index`, which embeds a collection, and `search`, which queries the result."""

import argparse
import sys

from t2tflow._cli.flow_commands import (
    check_prefect_server,
    format_jobs,
    parse_params,
    progress_console,
)
from t2tflow._cli.predict_command import read_line_batches
from t2tflow._cli.predicting import json_line, load_options, parse_feature, prepare_process
from t2tflow._cli.printing import format_table
from t2tflow._config.metrics import describe_index
from t2tflow._data.readers.places import expand_paths
from t2tflow._inference.codec import InvalidInputError
from t2tflow._inference.loading import load_model
from t2tflow._inference.search import StoredIndex, check_hit_count
from t2tflow._records.index_dir import IndexDir
from t2tflow._records.resolver import resolve_model
from t2tflow._run.indexing import check_can_index
from t2tflow._run.jobs import dry_run_index_job
from t2tflow._run.planning.groups import plan_run
from t2tflow._run.planning.recipe import check_directory
from t2tflow._storage import parse_location
from t2tflow.results import RunResult


def index(arguments: argparse.Namespace) -> int:
    """Add a version to the index in `--output` if anything has changed, and print the newest."""
    model = parse_location(arguments.indexed_model)
    features = dict(map(parse_feature, arguments.feature))
    directory = IndexDir(parse_location(arguments.output))
    params = parse_params(arguments, {"output_dir": str(directory.records / "embedding")})
    if arguments.dry_run:
        plan = plan_run(params, ["index"], offline=True)
        jobs = [dry_run_index_job(plan, model)]
        print(format_jobs(plan.backend, {None: jobs}, [], as_json=arguments.json))
        return 0

    check_can_index(resolve_model(model), features)
    expand_paths(list(map(parse_location, arguments.input)))
    check_directory("--output", directory.path)
    directory.check_usable("--output")

    def update_index() -> RunResult:
        from t2tflow import tasks

        with tasks.open_run(params, stages=["index"]) as run:
            tasks.index(
                run,
                arguments.indexed_model,
                arguments.input,
                arguments.output,
                input_column=arguments.column,
                features=features,
                trust_code=arguments.trusts_code,
            )
        return run.result

    with progress_console():
        from t2tflow._prefect.flow import run_as_flow

        check_prefect_server()
        result = run_as_flow("index", directory.path.name, update_index)
    if arguments.json:
        print(result.model_dump_json(indent=2, include={"status", "index", "warnings"}))
    else:
        print(format_table([("index", describe_index(result.index))]))
    return 0


def search(arguments: argparse.Namespace) -> int:
    """Print a line of JSON with the hits for each query on standard input."""
    check_hit_count(arguments.k)
    options = load_options(arguments)
    version = resolve_model(parse_location(arguments.index))
    stored = StoredIndex(version)
    prepare_process()
    model = load_model(version, options)

    line_number = 0
    for lines in read_line_batches(sys.stdin.fileno()):
        for query, outcome in zip(lines, model.predict(lines), strict=True):
            line_number += 1
            if isinstance(outcome, InvalidInputError):
                raise outcome.to_input_error(f"Line {line_number}")
            hits = stored.search(query, outcome[0], arguments.k)
            record = {"hits": [hit._asdict() for hit in hits]}
            sys.stdout.buffer.write(f"{json_line(record)}\n".encode())
        sys.stdout.buffer.flush()
    return 0
