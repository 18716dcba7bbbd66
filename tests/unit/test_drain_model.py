"""Selectors, the fate of pods, and the meaning of an eviction's answer."""

import contextlib

import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.doc_fragments.kube_auth import ModuleDocFragment
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput
from ansible_collections.machinist.k8s.plugins.module_utils._kube.client import ApiError
from ansible_collections.machinist.k8s.plugins.module_utils._kube.drain.eviction import Verdict, interpret
from ansible_collections.machinist.k8s.plugins.module_utils._kube.drain.model import (
    DRAIN_LABEL,
    Blocker,
    DrainOptions,
    Fate,
    Pod,
    describe,
    judge,
)
from ansible_collections.machinist.k8s.plugins.module_utils._kube.drain.selector import (
    parse_selector,
    selector_from_object,
)
from ansible_collections.machinist.k8s.plugins.modules import node_drain
from hypothesis import given, settings
from hypothesis import strategies as st

quick = settings(derandomize=True, deadline=None, max_examples=100, database=None)
words = st.sampled_from(["a", "b", "in", "x.y"])
expressions = st.fixed_dictionaries(
    {
        "key": words,
        "operator": st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist"]),
        "values": st.lists(words, min_size=1, max_size=2),
    }
)


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("", True),
        ("app=web", True),
        ("app == web , tier", True),
        ("app!=web", False),
        ("zone!=a", True),
        ("tier=", True),
        ("app in (db, web),!canary", True),
        ("app notin (web)", False),
        ({"app": "web"}, True),
        ({"app": "db"}, False),
    ],
)
def test_selectors_mean_what_they_mean_to_kubectl(selector, matches):
    assert parse_selector(selector, "pod_selector").matches({"app": "web", "tier": ""}) == matches


@pytest.mark.parametrize("selector", ["app=web,", ",", "a b", "a in (b", "a=b=c", "a=$b", "a" * 9000, {"a": 1}, ["a"]])
def test_a_selector_that_is_not_understood_is_refused_rather_than_widened(selector):
    with pytest.raises(InvalidInput, match=r"^pod_selector: "):
        parse_selector(selector, "pod_selector")


@quick
@given(st.lists(expressions, max_size=3))
def test_the_text_and_the_object_form_of_a_selector_agree(terms):
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    text = ",".join(forms[term["operator"]].format(term["key"], ",".join(term["values"])) for term in terms)
    assert parse_selector(text, "pod_selector") == selector_from_object({"matchExpressions": terms})


@quick
@given(st.text("ab in(),=!\n", max_size=12))
def test_only_blank_text_selects_everything(text):
    with contextlib.suppress(InvalidInput):
        assert bool(parse_selector(text, "pod_selector").requirements) == bool(text.strip())


@quick
@given(
    st.builds(
        Pod,
        labels=st.dictionaries(st.just(DRAIN_LABEL), st.sampled_from(["skip", "wait-completed"])),
        controller_kind=st.sampled_from([None, "DaemonSet", "ReplicaSet"]),
        **dict.fromkeys(["namespace", "name", "uid"], words),
        **dict.fromkeys(["mirror", "has_emptydir", "finished"], st.booleans()),
    ),
    st.builds(DrainOptions, force=st.booleans(), delete_emptydir_data=st.booleans()),
    st.booleans(),
)
def test_nothing_is_evicted_without_permission(pod, options, node_dead):
    if judge(pod, options, node_dead=node_dead)[0] is Fate.EVICT:
        assert not (pod.mirror or pod.labels or pod.controller_kind == "DaemonSet")
        assert pod.finished or pod.controller_kind or options.force
        assert pod.finished or not pod.has_emptydir or options.delete_emptydir_data


@pytest.mark.parametrize(
    ("status", "message", "verdict", "retry_after"),
    [
        (429, "Too many requests, please try again later.", Verdict.REJECTED, 4),
        (403, 'poddisruptionbudget.policy "web" is forbidden: pdb disruptions allowed is negative', Verdict.BUDGET, 0),
        (403, 'admission webhook "guard.example.com" denied the request', Verdict.REJECTED, 4),
        (409, "Operation cannot be fulfilled: the object has been modified", Verdict.STALE, 0),
    ],
)
def test_answers_that_the_real_server_cannot_be_made_to_give(status, message, verdict, retry_after):
    answer = interpret(ApiError(status, body={"message": message}, retry_after=4))
    assert (answer.verdict, answer.retry_after) == (verdict, retry_after)
    assert message.rstrip(".") in answer.reason


def test_a_long_list_of_blockers_is_cut_short():
    message = describe([Blocker(f"shop/web-{number}", "waits") for number in range(25)])
    assert message.endswith("shop/web-19 waits; and 5 more, listed in 'blocked'")


def test_the_documented_options_are_the_real_ones():
    documented = yaml.safe_load(ModuleDocFragment.DOCUMENTATION)["options"]
    documented |= yaml.safe_load(node_drain.DOCUMENTATION)["options"]
    assert documented.keys() == node_drain.OPTIONS.keys()
    for name, option in node_drain.OPTIONS.items():
        assert documented[name]["type"] == getattr(option["type"], "__name__", option["type"])
        for key in ("default", "choices", "required", "aliases", "elements"):
            assert documented[name].get(key) == option.get(key), name
