"""A program or script that was written against the release keeps working."""

import contextlib
import re
from pathlib import Path

import pytest
import tomli_w

import felloe
from released import read_pin
from released.flags import UNKNOWN, refusal
from released.python_api import broken_promises
from released.results import COMMANDS, lost_from, observe_results
from released.workshop import felloe as run_felloe
from released.workshop import lay_out, serving, succeed

FLAGS = read_pin("flags")
CODES = read_pin("finding-codes")
# CHANGELOG.md gives the upgrade step for each.
CHANGED_DEFAULTS = re.compile(
    "has the default (True for require_included, not False|None for timeout, not 30|None for retries, not 3)$"
)


def test_names_and_signatures():
    broken = []
    for name, pinned in read_pin("api").items():
        broken += [f"{name} {problem}" for problem in broken_promises(name, pinned)]
    assert [problem for problem in broken if not CHANGED_DEFAULTS.search(problem)] == []


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("empty-index")) as address:
        yield address


@pytest.mark.parametrize("command", FLAGS)
def test_flags(tmp_path, monkeypatch, url, command):
    monkeypatch.chdir(tmp_path)
    Path("1").touch()  # The value of --recipe.
    for flag, value in FLAGS[command].items():
        if flag != "--debug":
            message = refusal(command, url, f"{flag} {value or ''} --{UNKNOWN}")
            assert f"no flag --{UNKNOWN}" in message, f"{flag}: {message}"
    assert "Traceback" in run_felloe(f"{command} --debug --{UNKNOWN}").stderr


@pytest.mark.parametrize("place", ["table", "recipe"])
@pytest.mark.parametrize("command", [command for command in FLAGS if command != "repair"])
def test_each_long_flag_is_a_saved_key(tmp_path, monkeypatch, url, command, place):
    monkeypatch.chdir(tmp_path)
    table = {"format": 1}
    for flag, value in FLAGS[command].items():
        if flag.startswith("--"):
            table[flag.removeprefix("--")] = value or False
    table[UNKNOWN] = True
    if place == "table":
        Path("pyproject.toml").write_text(tomli_w.dumps({"tool": {"felloe": {command: table}}}))
        message = refusal(command, url)
    else:
        del table["recipe"]
        Path("saved.toml").write_text(tomli_w.dumps(table))
        message = refusal(command, url, "--recipe saved.toml")
    assert UNKNOWN in message


def test_flags_before_a_command():
    assert succeed("--version").stdout == succeed("-V").stdout == f"felloe {felloe.__version__}\n"
    for shell in ("bash", "zsh", "tcsh"):
        assert "bundle" in succeed(f"--completion {shell}").stdout
    assert run_felloe("").status == 2


@pytest.mark.parametrize("command", ["verify", "retag"])
def test_finding_codes_can_still_be_ignored(workshop, command):
    codes = [code for code in CODES if code != "member-damaged"]
    succeed(f"{command} @whole --ignore {','.join(codes)}")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        for variable in ("FELLOE_CACHE_DIR", "UV_CACHE_DIR"):
            patch.setenv(variable, str(folder / variable))
        for variable in ("FELLOE_GPU", "http_proxy", "HTTP_PROXY"):
            patch.delenv(variable, raising=False)
        lay_out()
        return observe_results()


@pytest.mark.parametrize("command", COMMANDS)
def test_exit_status_and_json_keys(results, command):
    pinned = read_pin("commands")[command]
    outcome = results[0][command]
    assert outcome["status"] == pinned["status"], outcome["json"]
    assert lost_from(outcome["json"], pinned["json"]) == []


def test_the_fields_of_records(results):
    assert lost_from(results[1], read_pin("records")) == []
