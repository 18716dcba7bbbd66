"""playbooks/awx_setup.yml against a stand-in for AWX's API."""

import pytest

from tests.lab.awx import Awx
from tests.lab.awx_job import CREDENTIAL_TYPES, run_job, survey

SETTINGS = {"machinist_awx_scm_url": "https://git.example/machinist.git", "machinist_awx_image": "registry.example/ee"}
JOBS = ("plan", "apply", "provision", "upgrade", "check", "remediate", "teardown")


@pytest.fixture
def awx():
    with Awx() as server:
        yield server


def set_up(awx, token=None, **settings):
    environment = {"CONTROLLER_HOST": awx.url, "CONTROLLER_OAUTH_TOKEN": token or awx.token, "no_proxy": "127.0.0.1"}
    job = run_job("playbooks/awx_setup.yml", {**SETTINGS, **settings}, environment=environment)
    assert not job.leaks([token or awx.token])
    return job


def test_everything_is_registered_once_and_only_what_differs_is_written_again(awx):
    key = awx.add("credentials", name="Key & co")
    set_up(awx, machinist_awx_credentials=[key["name"]]).succeeded()

    types = awx.named("credential_types")
    assert all(wanted.items() <= types[wanted["name"]].items() for wanted in CREDENTIAL_TYPES.values())
    templates, nodes = awx.named("job_templates"), awx.named("workflow_job_template_nodes", "identifier")
    surveyed = {name: awx.surveys.get(one["id"], {"spec": []}) for name, one in templates.items()}
    for job in JOBS:
        assert [question["variable"] for question in surveyed[f"machinist {job}"]["spec"]] == list(survey(job))
        assert templates[f"machinist {job}"]["summary_fields"]["credentials"] == [{"id": key["id"]}]
    assert awx.surveys[awx.named("workflow_job_templates")["machinist"]["id"]] == surveyed["machinist plan"]
    (approval,) = awx.objects["workflow_approval_templates"]
    assert {name: (node["unified_job_template"], node["success_nodes"]) for name, node in nodes.items()} == {
        "plan": (templates["machinist plan"]["id"], [nodes["approve"]["id"]]),
        "approve": (approval, [nodes["apply"]["id"]]),
        "apply": (templates["machinist apply"]["id"], []),
    }

    awx.writes.clear()
    login = awx.add("credentials", name="Our registry")
    private = {"machinist_awx_image_credential": login["name"], "machinist_awx_image_pull": "always"}
    set_up(
        awx, machinist_awx_credentials=[key["name"]], machinist_awx_image="registry.example/ee:2", **private
    ).succeeded()

    image = awx.named("execution_environments")["machinist"]
    assert (image["image"], image["credential"], image["pull"]) == ("registry.example/ee:2", login["id"], "always")
    assert awx.writes == [("PATCH", f"/api/v2/execution_environments/{image['id']}/")]


def test_a_wrong_token_or_name_is_reported_before_any_change(awx):
    set_up(awx, token="an-expired-token").failed_with("401", "Authentication credentials")
    set_up(awx, machinist_awx_credentials=["Missing"]).failed_with("named Missing")
    assert awx.writes == []
