"""The request and response bodies of TF Serving's REST API, which is also KServe's V1 protocol."""

import base64
import binascii
import re
import string
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, JsonValue, Strict, ValidationError
from pydantic_core import from_json

from t2tflow._config.outputs import Output, PairSide
from t2tflow._inference.codec import ModelInput
from t2tflow._inference.model import Model
from t2tflow._inference.predictions import Candidate, candidate_to_json
from t2tflow._inference.search import DEFAULT_HITS, MAX_HITS
from t2tflow._records.exports import InputFeature
from t2tflow._records.model_scores import ModelScore
from t2tflow.errors import InputError

_FORMAT_HELP = 'Send {"instances": [TEXT, …]}, with {"b64": …} for an image.'
_WHITESPACE = string.whitespace.encode()
# A string, or a character that begins another value. An unclosed string ends where the body does.
_JSON_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[,\[{]', re.DOTALL)
# The longest form of an input is {"text": {"b64": "…"}}, with its comma.
_JSON_TOKENS_PER_INPUT = 6
_JSON_TOKENS_FOR_OTHER_FIELDS = 1000


class TooLargeError(InputError):
    """A request is well formed, and asks for more than the server takes at once."""


class Binary(BaseModel, extra="forbid"):
    """Binary data, such as an image file, in base64."""

    b64: str
    """The bytes, in base64."""


class NamedInstance(BaseModel, extra="forbid"):
    """One input in TF Serving's row format, under the name of the model's input tensor."""

    text: str | Binary
    """The input."""


class NamedColumn(BaseModel, extra="forbid"):
    """All inputs in TF Serving's columnar format, under the name of the model's input tensor."""

    text: Annotated[list[str | Binary], Field(fail_fast=True)]
    """The inputs."""


class PredictRequest(BaseModel, extra="forbid"):
    """A request for predictions, with either `instances` or `inputs`.

    An input is a text, or an image file in base64, as `{"b64": "…"}`.
    """

    instances: Annotated[list[str | Binary | NamedInstance], Field(fail_fast=True)] | None = None
    """The inputs, in TF Serving's row format."""
    inputs: Annotated[list[str | Binary], Field(fail_fast=True)] | NamedColumn | None = None
    """The inputs, in its columnar format."""
    signature_name: Literal["", "serving_default", "serving_text"] = ""
    """TF Serving's signature. Here all of them take text, and none takes serialized examples."""
    n_best: Annotated[int, Strict(), Field(ge=1)] | None = None
    """If set, the response also has this many `candidates` for each input."""
    features: dict[str, JsonValue] = {}
    """The values of the model's extra features, which each input gets."""
    side: PairSide = "query"
    """What an embedding model takes the texts for."""
    id: JsonValue = None
    """Ignored. KServe's clients may send it."""
    parameters: JsonValue = None
    """Ignored. KServe's clients may send it."""

    @classmethod
    def parse(cls, body: bytes, max_inputs: int) -> Self:
        """Return the request in `body`, at a cost that does not depend on how it is nested.

        Raises:
            TooLargeError: If it has more than `max_inputs` inputs.
            InputError: If it is malformed.
        """
        prefix = _parseable_prefix(body, max_inputs)
        try:
            if len(prefix) == len(body):
                request = cls.model_validate_json(body)
            else:
                # The prefix may show that splitting the request would not help.
                request = cls.model_validate(from_json(prefix, allow_partial=True))
        except ValidationError as error:
            raise InputError(_describe_validation_error(error), _FORMAT_HELP) from None
        except ValueError as error:
            raise InputError(f"The request is not a JSON object. {error}.", _FORMAT_HELP) from None
        if len(request.values) > max_inputs:
            raise TooLargeError(
                f"The request has more inputs than the limit of {max_inputs:,}.", "Split it."
            )
        if len(prefix) < len(body):
            raise TooLargeError("The request has too many JSON values.", _FORMAT_HELP)
        if (request.instances is None) == (request.inputs is None):
            raise InputError("The request needs one of instances and inputs.", _FORMAT_HELP)
        return request

    @property
    def input_field(self) -> str:
        """The name of the field that holds the inputs: `instances` or `inputs`."""
        return "inputs" if self.instances is None else "instances"

    @property
    def output_field(self) -> str:
        """The name of the response's field for the results: `predictions` or `outputs`."""
        return "outputs" if self.instances is None else "predictions"

    @cached_property
    def values(self) -> list[str | Binary]:
        """The inputs as a flat list, whichever of the formats the request uses."""
        if self.instances is not None:
            return [i.text if isinstance(i, NamedInstance) else i for i in self.instances]
        return self.inputs.text if isinstance(self.inputs, NamedColumn) else self.inputs or []

    def input_name(self, index: int) -> str:
        """Return how messages refer to the input at `index`, such as `instances[3]`."""
        return f"{self.input_field}[{index}]"

    def decode_input(self, index: int, *, images: bool) -> ModelInput:
        """Return the input at `index` as an image file's bytes if `images`, and otherwise as text.

        Raises `InputError` if the input is of the wrong kind, or is not valid base64.
        """
        value = self.values[index]
        name = self.input_name(index)
        if isinstance(value, str):
            # The model would take it for a path on this machine.
            if images:
                raise InputError(f"{name} is text, and this model takes images.", _FORMAT_HELP)
            return value
        # Under `serving_default`, TF Serving's clients send serialized examples as binary.
        if not images and self.signature_name != "serving_text":
            raise InputError(f"{name} is binary, and this model takes text.", _FORMAT_HELP)
        try:
            content = base64.b64decode(
                value.b64.encode().translate(None, _WHITESPACE), validate=True
            )
            return content if images else content.decode()
        except (binascii.Error, ValueError):
            kind = "base64" if images else "UTF-8 text in base64"
            raise InputError(f"{name} is not {kind}.", _FORMAT_HELP) from None

    def response_body(self, model: Model, predictions: list[list[Candidate]]) -> dict[str, object]:
        """Return the JSON response to this request, given the candidates of each input."""
        best = [model.to_json(candidates[0]) for candidates in predictions]
        body: dict[str, object] = {self.output_field: best}
        if self.n_best:
            body["candidates"] = [
                list(map(candidate_to_json, model.ranking(each))) for each in predictions
            ]
        if truncated := [
            index for index, candidates in enumerate(predictions) if candidates[0].cut
        ]:
            body["cut"] = truncated
        if any(warnings := [candidates[0].warnings for candidates in predictions]):
            body["warnings"] = warnings
        return body


class SearchRequest(PredictRequest):
    """A request for the texts of an index that match each of some queries best."""

    k: Annotated[int, Strict(), Field(ge=1, le=MAX_HITS)] = DEFAULT_HITS
    """The number of hits for each query."""
    n_best: None = None
    """Not for a search, which takes `k`."""
    side: Literal["query"] = "query"
    """A search takes its inputs for queries."""


def _parseable_prefix(body: bytes, max_inputs: int) -> bytes:
    """Return `body`, or its prefix up to a comma if it has too many values to be parsed cheaply."""
    max_tokens = _JSON_TOKENS_PER_INPUT * max_inputs + _JSON_TOKENS_FOR_OTHER_FIELDS
    end = 0
    for count, token in enumerate(_JSON_TOKEN.finditer(body)):
        if count == max_tokens:
            return body[: end or token.start()]
        if token[0] == b",":
            end = token.start()
    return body


def _describe_validation_error(error: ValidationError) -> str:
    """Return one sentence that tells the client what is wrong with its request."""
    errors = error.errors(include_input=False, include_url=False)
    # In a union, the member that got furthest says the most.
    relevant = next(
        (each for each in errors if any(isinstance(step, int) for step in each["loc"])), errors[0]
    )
    if not relevant["loc"]:
        return f"The request is not a JSON object. {relevant['msg']}."
    field = str(relevant["loc"][0])[:100]
    if (
        index := next((step for step in relevant["loc"] if isinstance(step, int)), None)
    ) is not None:
        return f'{field}[{index}] is neither a text nor {{"b64": TEXT}}.'
    return f"{field} cannot be used. {relevant['msg']}."


class ScoredText(BaseModel):
    """One candidate for a prediction."""

    text: str
    """The text, or the label."""
    score: float
    """The log-probability, which a beam search divides by its length penalty."""
    cut: bool = False
    """Whether the limit on length may have truncated it."""
    warnings: list[str] = []
    """What may be wrong with it."""


class PredictResponse(BaseModel):
    """The response to a request for predictions. It has only the fields that apply."""

    predictions: list[str | list[float] | list[str]] = []
    """For each of the `instances`: a text, a label, a vector or a list of labels."""
    outputs: list[str | list[float] | list[str]] = []
    """The same, for a request with `inputs`."""
    candidates: list[list[ScoredText]] = []
    """With `n_best`, the candidates for each input, best first."""
    cut: list[int] = []
    """The indices of the predictions that reached the length limit, if any did."""
    warnings: list[list[str]] = []
    """A list of warnings for each prediction, if any prediction has one."""


class SearchHit(BaseModel):
    """One text that a search has found."""

    row: int
    """Its row in the collection, from 0."""
    score: float
    """Its similarity to the query."""
    text: str
    """The text itself."""


class SearchResponse(BaseModel):
    """The response to a search."""

    predictions: list[list[SearchHit]] = []
    """For each of the `instances`, its hits, best first."""
    outputs: list[list[SearchHit]] = []
    """The same, for a request with `inputs`."""


class Outcome(BaseModel):
    """The error status of a model version, in TF Serving's format."""

    error_code: str = "OK"
    """The status code, which never changes."""
    error_message: str = ""
    """An empty text."""


class VersionStatus(BaseModel):
    """The state of one model version, in TF Serving's format."""

    version: str
    """The version's number."""
    state: str = "AVAILABLE"
    """Its state, which never changes: a version is shown only once it has loaded."""
    status: Outcome = Outcome()
    """Its error status."""


class ModelStatus(BaseModel):
    """The status of the served model.

    `model_version_status` is for TF Serving's clients, and `name` and `ready` are for KServe's.
    """

    model_version_status: list[VersionStatus]
    """The version that is being served, as a list of one."""
    name: str
    """The model's name in the paths."""
    ready: bool = True
    """Always true, since a server without a model responds with 503."""
    engine: str
    """What runs the model: ctranslate2 or tensorflow."""
    task: str | None
    """The task of a model that was trained on data files."""
    problem: str
    """The T2T problem."""
    architecture: str
    """The T2T model."""
    global_step: int
    """The step of the checkpoint that was exported."""
    scores: list[ModelScore]
    """The main scores on the evaluation data, if the server can reach a record of them."""
    label_count: int | None
    """The number of a classifier's labels."""
    takes: Literal["text", "prompt", "image"]
    """The kind of input."""
    gives: Output
    """The kind of prediction."""
    features: dict[str, InputFeature]
    """The extra features that a request may give."""
    indexed_rows: int | None = None
    """The number of texts that a search can find, if the model is served with an index."""


class ErrorBody(BaseModel):
    """The body of every error response."""

    error: str
    """The cause, and what to do about it."""


def signature_metadata(name: str, version: str, *, gives_vectors: bool) -> dict[str, object]:
    """Return TF Serving's metadata for a model that takes strings, and gives strings or vectors."""

    def tensor(key: str, dtype: str, rank: int) -> dict[str, object]:
        shape = {"dim": [{"size": "-1", "name": ""}] * rank, "unknown_rank": False}
        return {key: {"dtype": dtype, "tensor_shape": shape, "name": f"{key}:0"}}

    strings = tensor("text", "DT_STRING", 1)
    outputs = tensor("vector", "DT_FLOAT", 2) if gives_vectors else strings
    signature = {"inputs": strings, "outputs": outputs, "method_name": "tensorflow/serving/predict"}
    signatures = dict.fromkeys(("serving_default", "serving_text"), signature)
    return {
        "model_spec": {"name": name, "signature_name": "", "version": version},
        "metadata": {"signature_def": {"signature_def": signatures}},
    }
