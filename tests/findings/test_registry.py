"""The registry holds exactly the codes that the source reports."""

import ast
import re
import sys

import pytest

from felloe import Finding
from felloe.findings import all_codes, all_subjects
from support.commands import run
from support.rigs import ROOT

PACKAGE = ROOT / "src/felloe"


@pytest.fixture(scope="module")
def nodes():
    paths = [path for path in PACKAGE.rglob("*.py") if PACKAGE / "findings" not in path.parents]
    return [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]


def strings_in(nodes):
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def test_every_code_that_is_spelled_in_a_finding_is_registered(nodes):
    """Codes that pass through a variable are caught as the other tests run, by the check tested below."""
    first_arguments = []
    for node in nodes:
        if isinstance(node, ast.Call) and node.args and ast.unparse(node.func) in ("Finding", "Finding.of"):
            first_arguments.append(node.args[0])
    spelled = strings_in(first_arguments)
    assert "record-mismatch" in spelled
    assert spelled - set(all_codes()) == set()


def test_every_registered_code_is_in_the_source(nodes):
    assert set(all_codes()) - strings_in(nodes) == set()


def test_an_unregistered_code_fails_under_the_tests_but_not_in_a_users_program():
    program = "import felloe; felloe.Finding('acme-own', 'note', '', 'text')"
    assert "'acme-own' is not in felloe.findings.codes" in run(sys.executable, "-c", program, status=1).stderr
    run(sys.executable, "-c", program, env={"FELLOE_REGISTERED_CODES_ONLY": ""})


def test_every_module_of_codes_is_in_the_registry():
    assert len(all_subjects()) == len(list(PACKAGE.glob("findings/codes/[!_]*.py")))


def test_no_new_code_has_two_meanings():
    names = [code.name for subject in all_subjects() for code in subject.codes]
    repeated = {name for name in names if names.count(name) > 1}
    released_with_two = {"link-broken", "gpu-unknown"}
    # These mean the same to two commands, and each command's table lists them.
    shared = {"pattern-unused", "sidecar-broken", "dependency-missing", "file-damaged"}
    assert repeated <= released_with_two | shared
    assert all(re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name) for name in names)


def test_a_finding_takes_its_default_severity_from_the_registry():
    assert Finding.of("page-size", "a.so", "text") == Finding("page-size", "warning", "a.so", "text")
    assert Finding.of("library-missing", "a.so", "text", "hint").severity == "error"
