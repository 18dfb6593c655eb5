"""Tests for which Kubernetes API responses are retried and how the others are handled."""

import json

import pytest

from t2tflow._backends.kubernetes import api
from t2tflow.errors import InputError, _ContactLostError

POD = {"kind": "Pod", "metadata": {"name": "a", "uid": "1"}}


@pytest.fixture
def answering(monkeypatch):
    """Return a factory for clients that get the given statuses, with the last one repeating."""
    monkeypatch.setattr(api, "_connect", lambda _context: None)
    monkeypatch.setattr(api, "_RETRY_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(api, "_AUTH_RETRY_SECONDS", 0.2)
    monkeypatch.setattr(api.Api, "server", "https://cluster")

    def make(*statuses, patience=20):
        client, rest = api.Api("default", retry_seconds=patience), iter(statuses)
        client._send_once = lambda *_: (next(rest, statuses[-1]), b'{"message": "said"}')
        return client

    return make


def test_transient_errors_and_an_initial_403_are_retried(answering):
    assert answering(403, 0, 429, 503, 200).get("Pod", "a") == {"message": "said"}


def test_retries_end_at_their_deadlines(answering):
    with pytest.raises(_ContactLostError, match="does not answer: said"):
        answering(503, patience=0.05).get("Pod", "a")
    with pytest.raises(_ContactLostError):
        answering(503, 200, patience=0).get("Pod", "a")
    with pytest.raises(api.ApiError, match="administrator"):
        answering(403).get("Pod", "a")


def test_only_expected_404_and_409_responses_are_tolerated(answering):
    assert answering(404).get("Pod", "a") is answering(409).create(POD) is None
    assert not answering(404).serves_tfjobs()
    answering(409).delete(POD)
    with pytest.raises(api.ApiError, match="creates the namespace"):
        answering(404, 200).create(POD)


def test_a_kubeconfig_whose_plugin_is_missing_says_how_to_get_it(tmp_path, monkeypatch):
    user = {"exec": {"apiVersion": "v1", "command": "gke-gcloud-auth-plugin"}}
    config = {
        "current-context": "gke",
        "clusters": [{"name": "gke", "cluster": {"server": "https://127.0.0.1:9"}}],
        "users": [{"name": "gke", "user": user}],
        "contexts": [{"name": "gke", "context": {"cluster": "gke", "user": "gke"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="gcloud components install gke-gcloud-auth-plugin"):
        api.Api("default")
    (tmp_path / "gke-gcloud-auth-plugin").touch(0o700)
    assert api.Api("default").server == "https://127.0.0.1:9"
