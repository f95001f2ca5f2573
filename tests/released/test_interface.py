"""A program or script that was written against the release keeps working."""

import contextlib
from pathlib import Path

import pytest
import tomli_w

import felloe
from released import HERE, read_pin
from released.flags import UNKNOWN, refusal
from released.python_api import broken_calls, broken_promises
from released.results import COMMANDS, describe_shape, lost_from, observe_results
from released.workshop import felloe as run_felloe
from released.workshop import lay_out, serving, succeed

FLAGS = read_pin("flags")
CODES = read_pin("finding-codes")


def test_names_and_signatures():
    broken = []
    for name, pinned in read_pin("api").items():
        broken += [f"{name} {problem}" for problem in broken_promises(name, pinned)]
    assert broken == []


def test_a_signature_may_grow_but_not_shrink():
    pinned = {"path": "positional_or_keyword", "jobs": "keyword_only = 1"}
    assert list(broken_calls(lambda path, jobs=1, *, more=None: 0, pinned)) == []
    assert list(broken_calls(lambda more, path, *, jobs=2: 0, pinned)) == [
        "takes path in another position",
        "has the default 2 for jobs, not 1",
        "requires the new parameter more",
    ]
    assert list(broken_calls(lambda file=None, *, jobs: 0, pinned)) == [
        "lacks the parameter path",
        "requires jobs",
    ]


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


def test_finding_codes_are_still_known_and_explained():
    source = "".join(path.read_text("utf-8") for path in Path(felloe.__file__).parent.rglob("*.py"))
    manual = "".join(path.read_text("utf-8") for path in (HERE.parents[1] / "docs").rglob("*.md"))
    codes = [code for page in CODES.values() for code in page]
    assert [code for code in codes if f'"{code}"' not in source] == []
    assert [code for code in codes if f"`{code}`" not in manual] == []


@pytest.mark.parametrize("command", ["verify", "retag"])
def test_finding_codes_can_still_be_ignored(workshop, command):
    codes = [code for code in CODES["findings"] if code != "member-damaged"]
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


def test_a_result_may_gain_keys_but_not_lose_them():
    shape = describe_shape({"files": [{"path": "a", "size": 1}], "passed": True})
    assert (
        lost_from({"files": [{"path": "b", "size": 2, "more": 3}], "passed": False, "more": 4}, shape) == []
    )
    assert lost_from({"files": [{"path": "b"}], "passed": "yes"}, shape) == [
        ".files[].size is gone",
        ".passed was bool, and is 'yes'",
    ]
