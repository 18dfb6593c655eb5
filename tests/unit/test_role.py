"""Tests for finding a replica's role from flags, environment variables and TF_CONFIG."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2tflow.errors import InputError
from t2tflow.role import Role, _role_environment, find_role


@st.composite
def clusters(draw):
    leader = draw(st.sampled_from(["master", "chief", None]))
    counts = {leader: 1} if leader else {}
    counts["worker"] = draw(st.integers(0 if leader else 1, 4))
    counts |= {"ps": draw(st.integers(0, 3)), "evaluator": draw(st.integers(0, 1))}
    return {name: [f"{name}{i}.svc:2222" for i in range(n)] for name, n in counts.items() if n}


def tf_config(cluster, name, index=0):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": name, "index": index}})}


def every_role(cluster, **keywords):
    return [
        find_role(environ=tf_config(cluster, name, index), **keywords)
        for name, hosts in cluster.items()
        for index in range(len(hosts))
    ]


@given(clusters())
def test_exactly_one_replica_leads_and_each_knows_its_address(cluster):
    roles = every_role(cluster)
    first = cluster.get("master") or cluster.get("chief") or cluster["worker"]
    assert [role.address for role in roles if role.leads] == first[:1]
    listening = [host for name in cluster if name != "evaluator" for host in cluster[name]]
    assert [role.address for role in roles if role.address] == listening
    indices = [role.trainer_index for role in roles if role.trainer_index is not None]
    assert indices == list(range(len(roles[0].trainers)))


@given(clusters())
def test_a_role_survives_being_handed_to_a_child_process(cluster):
    for role in every_role(cluster):
        assert find_role(environ={"JOB_NAME": "nightly"} | _role_environment(role)) == role


@given(clusters())
def test_evaluator_option_gives_exactly_one_evaluator_that_is_not_a_trainer(cluster):
    trainers = every_role(cluster)[0].trainers
    if "evaluator" not in cluster and len(trainers) == 1:
        with pytest.raises(InputError, match="--evaluator"):
            every_role(cluster, evaluator=True)
        return
    roles = every_role(cluster, evaluator=True)
    assert [role.name for role in roles].count("evaluator") == 1
    assert sum(role.leads for role in roles) == 1
    assert {role.trainers for role in roles} == {trainers[: None if "evaluator" in cluster else -1]}


@given(st.integers(1, 5), st.data())
def test_flags_and_variables_agree_and_a_master_is_the_first_worker_host(count, data):
    hosts = [f"w{i}:1" for i in range(count)]
    name, index = data.draw(st.sampled_from([("chief", 0), *(("worker", i) for i in range(count))]))
    given = {"job_name": name, "task_index": str(index), "worker_hosts": ", ".join(hosts)}
    role = find_role(**given, environ={})
    assert role == find_role(environ={key.upper(): value for key, value in given.items()})
    assert (role.address, role.leads, role.trainers) == (hosts[index], index == 0, tuple(hosts))


def test_flags_override_variables_and_variables_override_tf_config():
    environ = tf_config({"master": ["config:1"]}, "master")
    assert find_role(environ=environ).address == "config:1"
    environ |= {"JOB_NAME": "worker", "WORKER_HOSTS": "variable:1"}
    assert find_role(environ=environ).address == "variable:1"
    assert find_role(job_name="worker", worker_hosts="flag:1", environ=environ).address == "flag:1"


@pytest.mark.parametrize("environ", [{}, {"TF_CONFIG": ""}, {"TF_CONFIG": "{}"}])
def test_default_role_is_a_single_trainer(environ):
    assert find_role(environ=environ) == Role()
    assert Role().leads and Role().address is None


@pytest.mark.parametrize(
    ("environ", "field"),
    [
        ({"TF_CONFIG": "{nope"}, "TF_CONFIG is not JSON"),
        ({"TF_CONFIG": '{"cluster": {"worker": ["a:1"]}}'}, "task.type is missing"),
        (tf_config({"wroker": ["a:1"]}, "worker"), "key of TF_CONFIG.cluster is 'wroker'"),
        (tf_config({"worker": "a:1"}, "worker"), "cluster.worker is 'a:1'"),
        (tf_config({"worker": ["a"]}, "worker"), "cluster.worker holds 'a'"),
        (tf_config({"worker": ["a:1"]}, "worker", 1), "task.index is 1"),
        (tf_config({"worker": ["a:1"]}, "ps"), "cluster lists no ps"),
        (tf_config({"ps": ["a:1"]}, "ps"), "cluster has no master"),
        (tf_config({"master": ["a:1"], "chief": ["b:1"]}, "chief"), "more than one master"),
        (tf_config({"worker": ["a:1"], "ps": ["a:1"]}, "ps"), "lists a:1 twice"),
        ({"JOB_NAME": "nightly"}, "JOB_NAME is 'nightly'"),
        ({"WORKER_HOSTS": "a:1"}, "JOB_NAME is missing"),
        ({"JOB_NAME": "worker", "WORKER_HOSTS": "a:1,b:1"}, "TASK_INDEX is missing"),
        ({"JOB_NAME": "master", "TASK_INDEX": "1", "WORKER_HOSTS": "a:1,b:1"}, "TASK_INDEX is '1'"),
        ({"JOB_NAME": "ps", "WORKER_HOSTS": "a:1"}, "PS_HOSTS is missing"),
        ({"JOB_NAME": "ps", "PS_HOSTS": "a:1"}, "WORKER_HOSTS is missing"),
        ({"JOB_NAME": "worker", "WORKER_HOSTS": "a:70000"}, "WORKER_HOSTS holds"),
    ],
)
def test_a_bad_cluster_gets_a_message_that_names_the_field(environ, field):
    with pytest.raises(InputError, match=field):
        find_role(environ=environ)


words = st.sampled_from(["cluster", "task", "type", "index", "worker", "ps", "chief", "a:1"])
any_json = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
)


@given(any_json, any_json)
def test_any_tf_config_gives_a_usable_role_or_an_input_error(cluster, task):
    try:
        role = find_role(environ={"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})})
    except InputError as error:
        assert "TF_CONFIG" in str(error)
    else:
        assert role.address is None or role.address in role.trainers + role.parameter_servers


def test_importing_role_loads_neither_tensorflow_nor_prefect():
    code = "import sys, t2tflow.role; print({'tensorflow', 'prefect'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
