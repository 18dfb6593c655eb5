"""The bodies of TF Serving's REST API, which is also KServe's V1 protocol."""

import base64
import binascii
import re
import string
from functools import cached_property
from typing import Annotated, Literal

from pydantic import BaseModel, Field, JsonValue, Strict, ValidationError
from pydantic_core import from_json

from t2tflow._inference.codec import Question
from t2tflow._inference.model import Candidate, as_json
from t2tflow.errors import InputError

_SHAPE = 'Send {"instances": [TEXT, …]}, with {"b64": …} for a picture.'
_SPACES = string.whitespace.encode()
# A string, or a sign that begins another value. An unclosed string ends where the body does.
_JSON_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[,\[{]', re.DOTALL)
# The longest spelling of an input is {"text": {"b64": "…"}}, with its comma.
_JSON_TOKENS_PER_INPUT = 6
_JSON_TOKENS_FOR_OTHER_FIELDS = 1000


class TooLargeError(InputError):
    """A request is well formed, and asks for more than the server takes at once."""


class Binary(BaseModel, extra="forbid"):
    b64: str


class NamedInstance(BaseModel, extra="forbid"):
    text: str | Binary


class NamedColumn(BaseModel, extra="forbid"):
    text: Annotated[list[str | Binary], Field(fail_fast=True)]


class PredictRequest(BaseModel, extra="forbid"):
    """Has either `instances` or `inputs`. An input is a text, or a picture's file as base64."""

    instances: Annotated[list[str | Binary | NamedInstance], Field(fail_fast=True)] | None = None
    inputs: Annotated[list[str | Binary], Field(fail_fast=True)] | NamedColumn | None = None
    signature_name: Literal["", "serving_default", "serving_text"] = ""
    n_best: Annotated[int, Strict(), Field(ge=1)] | None = None
    """Adds `candidates` to the answer."""
    id: JsonValue = None
    parameters: JsonValue = None
    """KServe's clients may send these two, which have no effect."""

    @classmethod
    def parse(cls, body: bytes, max_inputs: int) -> "PredictRequest":
        """Return the request in `body`, at a cost that does not depend on how it is nested.

        Raises:
            TooLargeError: If it has more than `max_inputs` inputs.
            InputError: If it is malformed.
        """
        start = _affordable_start(body, max_inputs)
        try:
            if len(start) == len(body):
                request = cls.model_validate_json(body)
            else:
                # The start may show that splitting the request would not help.
                request = cls.model_validate(from_json(start, allow_partial=True))
        except ValidationError as error:
            raise InputError(_first_fault(error), _SHAPE) from None
        except ValueError as error:
            raise InputError(f"The request is not a JSON object. {error}.", _SHAPE) from None
        if len(request.values) > max_inputs:
            raise TooLargeError(
                f"The request has more inputs than the limit of {max_inputs:,}.", "Split it."
            )
        if len(start) < len(body):
            raise TooLargeError("The request has too many JSON values.", _SHAPE)
        if (request.instances is None) == (request.inputs is None):
            raise InputError("The request needs one of instances and inputs.", _SHAPE)
        return request

    @property
    def key(self) -> str:
        return "inputs" if self.instances is None else "instances"

    @cached_property
    def values(self) -> list[str | Binary]:
        if self.instances is not None:
            return [i.text if isinstance(i, NamedInstance) else i for i in self.instances]
        return self.inputs.text if isinstance(self.inputs, NamedColumn) else self.inputs or []

    def name_of(self, place: int) -> str:
        return f"{self.key}[{place}]"

    def question(self, place: int, *, pictures: bool) -> Question:
        value, name = self.values[place], self.name_of(place)
        if isinstance(value, str):
            # The model would take it for a path on this machine.
            if pictures:
                raise InputError(f"{name} is text, and this model takes pictures.", _SHAPE)
            return value
        # Under `serving_default`, TF Serving's clients send serialized examples so.
        if not pictures and self.signature_name != "serving_text":
            raise InputError(f"{name} is binary, and this model takes text.", _SHAPE)
        try:
            content = base64.b64decode(value.b64.encode().translate(None, _SPACES), validate=True)
            return content if pictures else content.decode()
        except (binascii.Error, ValueError):
            kind = "base64" if pictures else "UTF-8 text in base64"
            raise InputError(f"{name} is not {kind}.", _SHAPE) from None

    def answer(self, found: list[list[Candidate]]) -> dict[str, object]:
        key = "outputs" if self.instances is None else "predictions"
        body: dict[str, object] = {key: [candidates[0].text for candidates in found]}
        if self.n_best:
            body["candidates"] = [list(map(as_json, candidates)) for candidates in found]
        if cut := [place for place, candidates in enumerate(found) if candidates[0].cut]:
            body["cut"] = cut
        return body


def _affordable_start(body: bytes, max_inputs: int) -> bytes:
    """Return `body`, or its start up to a comma if it has too many values to be parsed cheaply."""
    max_tokens = _JSON_TOKENS_PER_INPUT * max_inputs + _JSON_TOKENS_FOR_OTHER_FIELDS
    end = 0
    for count, token in enumerate(_JSON_TOKEN.finditer(body)):
        if count == max_tokens:
            return body[: end or token.start()]
        if token[0] == b",":
            end = token.start()
    return body


def _first_fault(error: ValidationError) -> str:
    faults = error.errors(include_input=False, include_url=False)
    # In a union, the member that got furthest says the most.
    fault = next((f for f in faults if any(isinstance(step, int) for step in f["loc"])), faults[0])
    if not fault["loc"]:
        return f"The request is not a JSON object. {fault['msg']}."
    field = str(fault["loc"][0])[:100]
    if (place := next((step for step in fault["loc"] if isinstance(step, int)), None)) is not None:
        return f'{field}[{place}] is neither a text nor {{"b64": TEXT}}.'
    return f"{field} cannot be used. {fault['msg']}."


class ScoredText(BaseModel):
    text: str
    score: float
    cut: bool = False


class PredictResponse(BaseModel):
    """Has `predictions` for `instances`, and `outputs` for `inputs`.

    `cut` has the places of the answers that reached the limit on their length, if any did.
    """

    predictions: list[str] = []
    outputs: list[str] = []
    candidates: list[list[ScoredText]] = []
    cut: list[int] = []


class Outcome(BaseModel):
    error_code: str = "OK"
    error_message: str = ""


class VersionStatus(BaseModel):
    version: str
    state: str = "AVAILABLE"
    status: Outcome = Outcome()


class ModelStatus(BaseModel):
    """`model_version_status` is for TF Serving's clients, and `name` and `ready` for KServe's."""

    model_version_status: list[VersionStatus]
    name: str
    ready: bool = True
    engine: str
    takes: Literal["text", "prompt", "image"]
    gives: Literal["text", "label"]


class ErrorBody(BaseModel):
    error: str


def signature_metadata(name: str, version: str) -> dict[str, object]:
    """TF Serving's description of a model that takes strings and gives strings."""
    shape = {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False}
    strings = {"text": {"dtype": "DT_STRING", "tensor_shape": shape, "name": "text:0"}}
    signature = {"inputs": strings, "outputs": strings, "method_name": "tensorflow/serving/predict"}
    signatures = dict.fromkeys(("serving_default", "serving_text"), signature)
    return {
        "model_spec": {"name": name, "signature_name": "", "version": version},
        "metadata": {"signature_def": {"signature_def": signatures}},
    }
