"""We make of a file what the real kubectl makes of it."""

import json
import random
import subprocess

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput
from ansible_collections.machinist.k8s.plugins.module_utils._model.manifests import parse_manifests

from tests.lab import binaries

HEAD = "apiVersion: a.example/v1\nkind: Thing\nmetadata: {name: one}\n"
SCALARS = [
    "2024-01-01",
    "2024-01-01T10:30:00Z",
    "22:30",
    "52:54:00:12:34:56",
    "=",
    "y",
    "n",
    "yes",
    "Off",
    "~",
    "null",
    "010",
    "08",
    "0o17",
    "0x1F",
    "0b11",
    "1_000",
    "+3",
    "-0",
    "1.10",
    "1e3",
    "1.5e-2",
    ".5",
    "1.",
    "1.2.3",
    "true",
    "tRUE",
    '"on"',
    "1e",
    "0x",
    "+",
]


def with_kubectl(text):
    command = [binaries.path("kubectl"), "--kubeconfig=/dev/null", "label", "--local", "-f-", "-ojson", "none-"]
    said = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    objects = json.loads("[" + said[said.index("{") :].replace("}\n{", "},{") + "]")
    for each in objects:
        del each["metadata"]["labels"]
    return objects


def scalars(seed):
    choose = random.Random(seed)
    made = ["".join(choose.choices("0019_.e+x", k=choose.randint(1, 4))) for _ in range(300)]
    return HEAD + "spec:\n" + "".join(f"- {scalar}\n" for scalar in made)


@pytest.mark.parametrize(
    "text",
    [
        HEAD + "spec:\n" + "".join(f"- {scalar}\n" for scalar in SCALARS),
        HEAD + "spec: {true: a, n: b, 010: c, 1.5: d, 2024-01-01: e}\n",
        HEAD + "base: &base {a: 1, b: 1}\nspec: {<<: *base, b: 2}\n",
        HEAD + "spec: " + "{a: " * 60 + "1" + "}" * 60,
        "\ufeff" + f"# A comment\n---\n{HEAD}---\n---\n{HEAD}".replace("\n", "\r\n"),
        "apiVersion: v1\nkind: ConfigMapList\nitems:\n- {apiVersion: v1, kind: ConfigMap, metadata: {name: a}}\n",
        "apiVersion: v1\nkind: SecretList\nitems:\n- metadata: {name: a}\n",
        *map(scalars, range(2)),
    ],
    ids=range(9),
)
def test_the_objects_are_kubectls(text):
    assert parse_manifests(text.encode(), "file") == with_kubectl(text)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# Nothing\n", "holds no objects"),
        ("<html>Not found</html>", "needs apiVersion, kind and metadata.name"),
        (HEAD.replace("one}", "one, namespace: 7}"), "namespace of Thing one"),
        (HEAD + "a: !!binary aGk=", "JSON cannot carry"),
        (HEAD + BOMB, "once its aliases are expanded"),
        (HEAD + f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", "once its aliases are expanded"),
        (HEAD + "a: " + "[" * 200_000, "nest"),
        (HEAD + "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)), "nested over 100 deep"),
    ],
    ids=range(8),
)
def test_what_cannot_be_applied_is_refused(text, message):
    with pytest.raises(InvalidInput, match=f"^file: .*{message}"):
        parse_manifests(text.encode(), "file")
