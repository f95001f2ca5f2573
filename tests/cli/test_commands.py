"""What all commands share."""

import shlex

import pytest

import felloe as api
from felloe.cli.dispatch import COMMANDS, build_parser
from support import sdks
from support.commands import felloe, run
from support.native import library
from support.wheels import make_wheel


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_that_parses(command):
    examples = felloe(command, "--help").stdout.partition("\nexample:\n")[2].replace("\\\n", "").splitlines()
    lines = [
        shlex.split(line, comments=True) for line in examples if line.strip().startswith(f"felloe {command}")
    ]
    assert lines
    for words in lines:
        build_parser([command])[0].parse_args(words[1:])


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["verfy", "a.whl"], "did you mean 'verify'?"),
        (["bundel"], "did you mean 'bundle'?"),
        (["bundle", "a.whl", "--exlude", "x"], "did you mean '--exclude'?"),
        (["relocate", "a.whl", "--recipe", "triton"], "did you mean 'triton-rocm'?"),
        (["verify", "a.whl", "--sdk", "rocn"], "did you mean 'rocm'?"),
        (["verify", "a.whl", "--sdk", "/usr"], "write PROFILE=/usr"),
        (["retag", "absent.whl"], "check the path"),
        (["retag", "a.whl", "-j0"], "from 1 up"),
    ],
)
def test_mistakes_get_a_hint_and_status_2(words, hint):
    assert hint in felloe(*words, "--json", status=2).json["error"]["hint"]


def test_the_top_help_lists_each_command_once_under_a_task():
    sections = [section.splitlines() for section in felloe("--help").stdout.split("\n\n")]
    listed = {lines[0]: [line.split()[0] for line in lines[1:]] for lines in sections}
    assert listed["check a wheel:"] == ["verify", "inspect"]
    names = [name for names in listed.values() for name in names]
    assert all(names.count(command) == 1 for command in COMMANDS)


def test_help_marks_the_flags_that_may_be_repeated_and_lists_shared_ones_last():
    text = felloe("bundle", "--help").stdout
    entries = {entry.split()[0]: entry for entry in text.split("\n  --")}
    assert "[repeatable]" in entries["exclude"] and "[repeatable]" not in entries["tree-dir"]
    assert text.index("\nwhere to look:") < text.index("\nmacOS wheels:") < text.index("\noutput:")


def test_a_traceback_needs_debug():
    assert "Traceback" not in felloe("retag", "absent.whl", status=2).stderr
    assert "Traceback" in felloe("retag", "absent.whl", "--debug", status=2).stderr


def test_inspect_takes_several_wheels(tmp_path):
    wheels = [make_wheel(tmp_path, {}, name=name, tag="py3-none-any") for name in ("one", "two")]
    alone = [felloe("inspect", wheel, "--json").json for wheel in wheels]
    together = felloe("inspect", *wheels, "--json", "--html", tmp_path / "report.html").json
    assert together == {"inspections": alone}
    for wheel in wheels:
        assert wheel.name in (tmp_path / f"report-{wheel.stem}.html").read_text()


def test_a_failure_lists_the_wheels_that_were_written_before_it(tmp_path):
    wheel = make_wheel(tmp_path, {}, tag="py3-none-any")
    result = felloe("retag", wheel, "absent.whl", "--json", cwd=tmp_path, status=2).json
    assert [each["path"] for each in result["wheels"]] == [f"wheelhouse/{wheel.name}"]
    assert "absent.whl" in result["error"]["message"] and result["findings"] == []


def test_flags_and_wheels_with_no_command_are_bundled(tmp_path):
    wheel = make_wheel(tmp_path, {}, tag="py3-none-any")
    flags = ["-w", tmp_path / "fixed", "--exclude", "libx.so", "--json", "--dry-run"]
    assert felloe(*flags, wheel).json == felloe("bundle", *flags, wheel).json


def test_a_missing_library_is_a_finding_of_the_json_and_of_the_exception(tmp_path):
    wheel = sdks.wheel_needing(tmp_path, library(tmp_path / "host/libgone.so.1"))
    (finding,) = felloe("bundle", wheel, "--json", cwd=tmp_path, status=2).json["findings"]
    assert (finding["code"], finding["path"]) == ("library-missing", "demo/ext.so")
    with pytest.raises(api.Error) as failure:
        api.bundle_wheel(wheel, api.BundleOptions(dry_run=True))
    assert [each.message for each in failure.value.findings] == [finding["message"]]


def test_match_spares_other_wheels_in_python_too(tmp_path):
    wheel = make_wheel(tmp_path, {}, tag="py3-none-any")
    options = api.RelocateOptions(match="triton*", local="x", wheel_dir=tmp_path / "out")
    assert api.relocate_wheel(wheel, options).path == wheel
    assert not (tmp_path / "out").exists()


def test_brackets_are_text(tmp_path):
    wheel = make_wheel(tmp_path / "rocm[devel]", {})
    assert "rocm[devel]" in felloe("retag", wheel, "-w", wheel.parent / "out").stdout


def test_bash_completes_commands_and_flags(tmp_path):
    (tmp_path / "felloe.bash").write_text(felloe("--completion", "bash").stdout)

    def completed(*words):
        script = f"source felloe.bash; COMP_WORDS=(felloe {' '.join(words)}); COMP_CWORD={len(words)}; "
        script += '$(complete -p felloe | sed "s/.*-F //; s/ .*//"); echo "${COMPREPLY[@]}"'
        return run("bash", "-c", script, cwd=tmp_path).stdout.split()

    assert completed("ret") == ["retag"]
    assert completed("bundle", "--prov") == ["--provided-by"]


def test_the_version_and_the_public_names():
    assert run("felloe", "--version").stdout == f"felloe {api.__version__}\n"
    assert all(getattr(api, name).__name__ == name for name in api.__all__)
