"""Writes the generated pages of the manual, and the schema of settings files.

The pages come from the parsers, the docstrings and the server's routes. A test fails while any of
them is stale.
"""

import argparse
import inspect
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import griffe
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from t2tflow._cli import prefect_run
from t2tflow._cli.options import format_field_help
from t2tflow._cli.parser import build_parser
from t2tflow._config.params.base import field_types, option_for
from t2tflow._config.params.settings_files import settings_json_schema
from t2tflow._config.params.topics import capitalized, topic_by_parameter
from t2tflow._inference.server import protocol
from t2tflow._inference.server.app import create_app
from t2tflow._inference.server.settings import ServerSettings
from t2tflow._records.model_scores import ModelScore
from t2tflow.params import Params, _AllParams
from t2tflow.results import BaselineScore

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
NOTICE = "<!-- `make docs` writes this page from the code. -->"
PUBLIC_MODULES = ("flows", "tasks", "params", "serving", "results", "errors", "role")
HTTP_BODIES = (
    protocol.PredictRequest,
    protocol.Binary,
    protocol.NamedInstance,
    protocol.NamedColumn,
    protocol.PredictResponse,
    protocol.ScoredText,
    protocol.SearchRequest,
    protocol.SearchResponse,
    protocol.SearchHit,
    protocol.ModelStatus,
    protocol.VersionStatus,
    protocol.Outcome,
    ModelScore,
    BaselineScore,
    protocol.ErrorBody,
)
_TYPE_NAMES = {
    bool: "switch",
    int: "integer",
    float: "number",
    list: "repeatable",
    dict: "repeatable",
}


def _page(title: str, parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, (f"# {title}", NOTICE, *parts))) + "\n"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table, or an empty string if there are no rows."""

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(' '.join(cell.split()) for cell in cells)} |"

    lines = list(map(line, rows))
    return "\n".join([line(header), line("---" for _ in header), *lines]) if lines else ""


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _with_code_spans(help_text: str) -> str:
    """Return a help text with its options and patterns as code, so that Markdown keeps them."""
    pattern = r"(`[^`]*`)|(?<![\w-])(--[a-z0-9-]+|'0 [\d* ]+'|[^\s,]*[\[*][^\s,]*[\w\]])"
    return re.sub(pattern, lambda found: found[1] or f"`{found[2]}`", help_text)


def _is_parameter(action: argparse.Action) -> bool:
    """Return True for an option that is generated from a parameter of the flows."""
    return action.default == argparse.SUPPRESS and action.dest in _AllParams.model_fields


def _type_name(field: FieldInfo) -> str:
    return next((name for kind, name in _TYPE_NAMES.items() if kind in field_types(field)), "text")


def parameters_page() -> str:
    """Return the page that lists the parameters of the flows, by topic."""
    _, commands = build_parser()
    topics = topic_by_parameter(_AllParams)
    parts = [
        "Each of these is an option of the [commands](commands.md) that run a flow. With "
        "underscores, it is also a parameter of the [flows](python.md#t2tflowflows), a field of "
        "their [parameter classes](python.md#t2tflowparams), and a key in "
        "[a settings file](../experiments.md#keep-settings-in-a-file). The command line takes "
        "that spelling too. What you leave out comes from "
        "[the run's record](../experiments.md#continue-or-change-a-run), or else is the default."
    ]
    for topic in dict.fromkeys(topics.values()):
        fields = {k: field for k, field in _AllParams.model_fields.items() if topics[k] == topic}
        rows = []
        for name, field in fields.items():
            meaning = _with_code_spans(format_field_help(field))
            if name not in Params.model_fields:
                verbs = (v for v, p in commands.items() if name in {a.dest for a in p._actions})
                meaning += f" For {_listed(verbs)}."
            rows.append((f"`{option_for(name)}`", _type_name(field), meaning))
        parts += [f"## {capitalized(topic)}", _table(("option", "type", "meaning"), rows)]
    return _page("Parameters", parts)


def _arguments_table(parser: argparse.ArgumentParser, actions: list[argparse.Action]) -> str:
    """Return the table of some of a command's arguments."""
    formatter = argparse.HelpFormatter(parser.prog)
    rows = []
    for action in actions:
        value = formatter._format_args(action, action.dest.upper()) if action.nargs != 0 else ""
        usage = f"{', '.join(action.option_strings)} {value}".strip()
        rows.append((f"`{usage}`", _with_code_spans(formatter._expand_help(action))))
    return _table(("argument", "meaning"), rows)


def _command_section(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    """Yield the description of one command, with its arguments and its own options."""
    actions = [a for a in parser._actions if "--help" not in "".join(a.option_strings)]
    parameters = [action.dest for action in actions if _is_parameter(action)]
    yield f"## {name}"
    yield _with_code_spans(parser.description or "")
    if beyond_a_run := [option_for(each) for each in parameters if each not in Params.model_fields]:
        yield f"It takes [the parameters](parameters.md) of a run, and {_listed(beyond_a_run)}."
    elif len(parameters) == len(Params.model_fields):
        yield "It takes [the parameters](parameters.md) of a run."
    elif parameters:
        yield f"It takes these [parameters](parameters.md): {_listed(map(option_for, parameters))}."

    # A group of options gets a table of its own if it has something to say about them.
    own = [each for each in actions if not _is_parameter(each) and each.help != argparse.SUPPRESS]
    groups = [group for group in parser._action_groups if group.description]
    grouped = [action for group in groups for action in group._group_actions]
    yield _arguments_table(parser, [action for action in own if action not in grouped])
    for group in groups:
        if members := [action for action in own if action in group._group_actions]:
            title = capitalized(str(group.title))
            yield f"**{title}.** {_with_code_spans(str(group.description))}"
            yield _arguments_table(parser, members)


def commands_page() -> str:
    """Return the page that lists every command with its options."""
    _, commands = build_parser()
    parsers = {f"t2tflow {name}": parser for name, parser in commands.items()}
    parsers["prefect run"] = prefect_run.build_parser()
    introduction = (
        "Results go to standard output, and progress to standard error. The exit status is 0 for "
        "success, 1 for a run that failed, 2 for bad input, and 130 for a command that was "
        "stopped. With `--json`, a flow prints [its result](python.md#runresult) in each of those "
        "cases, with the keys that apply."
    )
    sections = (part for item in parsers.items() for part in _command_section(*item))
    return _page("Commands", [introduction, *sections])


def _docstring_parts(item: Any) -> Iterator[str]:
    """Yield the sections of a docstring as Markdown."""
    for section in item.docstring.parse("google", warnings=False) if item.docstring else ():
        kind, value = section.kind.value, section.value
        if kind == "text":
            yield value
        elif kind == "parameters":
            yield _table(("argument", "meaning"), ((f"`{p.name}`", p.description) for p in value))
        elif kind in ("returns", "yields"):
            yield f"**{kind.capitalize()}:** {' '.join(each.description for each in value)}"
        elif kind in ("raises", "warns"):
            yield _table((kind, "when"), ((f"`{e.annotation}`", e.description) for e in value))
        else:
            yield f"```python\n{value.contents}\n```"


def _signature(function: Any) -> str:
    """Return a function's signature as it is called, with one line for each of many arguments."""
    arguments = []
    for each in function.parameters:
        if each.kind.value == "keyword-only" and "*" not in arguments:
            arguments.append("*")
        prefix = {"variadic positional": "*", "variadic keyword": "**"}.get(each.kind.value, "")
        default = f" = {each.default}" if each.default and not prefix else ""
        if each.name != "self":
            arguments.append(f"{prefix}{each.name}: {each.annotation}{default}")
    is_constructor = function.name == "__init__"
    name = function.parent.name if is_constructor else function.name
    listed = ", ".join(arguments)
    if len(listed) > 60:
        listed = "".join(f"\n    {argument}," for argument in arguments) + "\n"
    result = "" if is_constructor else f" -> {function.returns}"
    return f"```python\n{name}({listed}){result}\n```"


def _class_parts(item: Any, public_names: Collection[str]) -> Iterator[str]:
    """Yield the description of a class, with its attributes and its methods."""
    if "Args:" in item.docstring.value:
        yield _signature(item.members["__init__"])
    yield from _docstring_parts(item)
    if bases := [str(base) for base in item.bases if str(base) in public_names]:
        yield f"It extends {_listed(bases)}."
    members = [m for name, m in item.members.items() if m.docstring and not name.startswith("_")]
    # A bar would end the table's cell.
    attributes = (
        (f"`{m.name}`", f"`{m.annotation}`".replace("|", "or"), m.docstring.value)
        for m in members
        if m.is_attribute
    )
    yield _table(("attribute", "type", "meaning"), attributes)
    for method in (member for member in members if member.is_function):
        yield f"#### {item.name}.{method.name}"
        yield _signature(method)
        yield from _docstring_parts(method)


def python_page() -> str:
    """Return the page that describes every public name of the package."""
    package: Any = griffe.load("t2tflow", search_paths=[ROOT / "src"])
    parts = ["These are the public modules. A name that begins with an underscore is private."]
    for module in (package[name] for name in PUBLIC_MODULES):
        parts += [f"## {module.path}", *_docstring_parts(module)]
        for name in module.exports:
            # A flow may have the name of the module that defines it.
            item = package[module.imports.get(name, f"{module.path}.{name}").partition(".")[2]]
            parts.append(f"### {name}" if item.is_class else f"### {module.name}.{name}")
            if item.is_class:
                parts += _class_parts(item, module.exports)
            elif item.is_function and module.name != "flows":
                parts += [_signature(item), *_docstring_parts(item)]
            else:
                parts += _docstring_parts(item)
                if item.is_attribute and str(item.value).startswith("Literal["):
                    parts.append(f"It is one of {_listed(item.value.slice.elements)}.")
    return _page("Python API", parts)


def _json_type(schema: dict[str, Any]) -> str:
    """Return the type that a JSON schema describes, with a link for an object of this page."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return "any" if name == "JsonValue" else f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        types = (_json_type(each) for each in schema["anyOf"] if each.get("type") != "null")
        return " or ".join(dict.fromkeys(types))
    if "enum" in schema or "const" in schema:
        return _listed(map(json.dumps, schema.get("enum") or [schema["const"]]))
    if schema.get("type") == "array":
        items = _json_type(schema["items"])
        return f"list of ({items})" if " or " in items else f"list of {items}"
    return str(schema.get("type", "any"))


def _body_parts(model: type[BaseModel], package: Any) -> Iterator[str]:
    """Yield the description of a request's or a response's JSON object."""
    members = package[f"{model.__module__.partition('.')[2]}.{model.__name__}"].all_members
    yield f"### {model.__name__}"
    yield inspect.getdoc(model) or ""
    schema = model.model_json_schema()
    rows = []
    for name, field in schema["properties"].items():
        meaning = members[name].docstring.value
        if issubclass(model, protocol.PredictRequest) and field.get("default"):
            meaning += f" The default is `{json.dumps(field['default'])}`."
        rows.append((f"`{name}`", _json_type(field), meaning))
    yield _table(("field", "type", "meaning"), rows)


def http_page() -> str:
    """Return the page that lists the server's routes, and the fields of their bodies."""
    service: Any = SimpleNamespace(settings=ServerSettings())
    rows = []
    for path, methods in create_app(service).openapi()["paths"].items():
        for method, route in methods.items():
            schemas = str([route.get("requestBody"), route["responses"]["200"]])
            names = re.findall(r"#/components/schemas/(\w+)", schemas)
            bodies = ", ".join(f"[{name}](#{name.lower()})" for name in names)
            rows.append((f"`{method.upper()} {path}`", route["description"], bodies))
    package = griffe.load("t2tflow", search_paths=[ROOT / "src"])
    parts = [
        "`t2tflow serve` speaks TF Serving's REST API, which is also KServe's V1 protocol. "
        "`{name}` is `model`, unless the server has a `--name`. [The server](server.md) has the "
        "limits and the error statuses.",
        "## Routes",
        _table(("route", "does", "bodies"), rows),
        "`GET /` is a page to try the model on, and `/docs` is the OpenAPI page. Neither needs a "
        "network. KServe's `is_server_live` asks `/`, so give that call the header "
        "`Accept: application/json`.",
        "## Bodies",
        "A request with an unknown field is refused.",
        *(part for model in HTTP_BODIES for part in _body_parts(model, package)),
    ]
    return _page("HTTP API", parts)


def generated_files() -> dict[Path, str]:
    """Return the content that each generated file should have."""
    return {
        DOCS / "reference" / "commands.md": commands_page(),
        DOCS / "reference" / "parameters.md": parameters_page(),
        DOCS / "reference" / "python.md": python_page(),
        DOCS / "reference" / "http.md": http_page(),
        DOCS / "settings.schema.json": settings_json_schema(_AllParams),
    }


if __name__ == "__main__":
    for file, content in generated_files().items():
        file.write_text(content, encoding="utf-8")
