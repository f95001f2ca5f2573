"""One options record gives the flags, the keys, the variables and the library's arguments."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

import pytest

from felloe import Error
from felloe.cli.dispatch import Parser
from felloe.cli.invocation import Invocation, Operand
from felloe.cli.parser import add_arguments, parse_command_line
from felloe.settings import Flag, Options, load_settings


class DemoOptions(Options, frozen=True, kw_only=True):
    COMMAND: ClassVar[str] = "detect"

    out: Annotated[str, Flag("100% of it", "DIR", short="-o", aliases=("--dest", "-d"))] = "dist"
    count: Annotated[int, Flag("how many", "N", env="DEMO_COUNT")] = 1
    wait: Annotated[float | None, Flag("how long", "SECONDS", group="timing")] = None
    tool: Annotated[Literal["pip", "uv"] | None, Flag("which", bare="uv")] = None
    gpu: Annotated[tuple[str, ...], Flag("for these", "TARGET", env="DEMO_GPU")] = ()
    force: Annotated[bool, Flag("anyway", env="DEMO_FORCE")] = False
    devel: Annotated[bool | None, Flag("with headers")] = None
    no_cache: Annotated[bool, Flag("afresh")] = False
    verbose: Annotated[bool, Flag("as another tool has", short="-v", hidden=True)] = False
    suffix: Annotated[str, Flag("its ending", keep_empty=True)] = ".libs"
    library_only: int = 0


@pytest.fixture
def parser():
    parser = Parser(prog="demo", allow_abbrev=False)
    add_arguments(parser, DemoOptions, [Operand("ACTION"), Operand("PATH", "*")])
    return parser


@pytest.fixture
def invoke(parser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(words="", table="", recipe=None):
        Path("pyproject.toml").write_text(f"[tool.felloe.detect]\n{table}")
        if recipe is not None:
            Path("my.toml").write_text(recipe)
        typed, operands = parse_command_line(parser, DemoOptions, ["go", *words.split()])
        loaded = load_settings(DemoOptions, "detect", Path("pyproject.toml"), typed)
        return Invocation(loaded.options, operands, typed.spellings, loaded.given)

    return invoke


@pytest.mark.parametrize(
    ("words", "table", "values"),
    [
        ("", "", {}),
        ("-o a", 'out = "a"', {"out": "a"}),
        ("-d a", 'dest = ["a"]', {"out": "a"}),
        ("--dest=5", "out = 5", {"out": "5"}),
        ("--count 2", 'count = "2"', {"count": 2}),
        ("--count 2", 'count = "${UNSET_HERE:-2}"', {"count": 2}),
        ("", 'count = "${UNSET_HERE:+2}"\nout = ""\nwait = []', {}),
        ("--suffix=", 'suffix = ""', {"suffix": ""}),
        ("--wait .5", "wait = 0.5", {"wait": 0.5}),
        ("--tool", 'tool = "uv"', {"tool": "uv"}),
        ("--gpu a", 'gpu = "a"', {"gpu": "a"}),
        ("--gpu a --gpu 86", 'gpu = ["a", "${UNSET_HERE:-}", 86]', {"gpu": ["a", "86"]}),
        ("--no-devel", "devel = false", {"devel": False}),
        ("--no-devel", "no-devel = true", {"devel": False}),
        ("-vv --no-cache", "verbose = true\nno-cache = true", {"verbose": True, "no_cache": True}),
    ],
)
def test_a_flag_a_key_and_a_keyword_mean_the_same(invoke, words, table, values):
    expected = DemoOptions(**values)
    assert invoke(words).options == expected
    assert invoke(table=table).options == expected
    assert invoke("--recipe my.toml", recipe=table).options == expected
    assert DemoOptions.load(recipe="my.toml") == expected


def test_each_source_overrides_the_one_before_and_lists_add_up(invoke, monkeypatch):
    for name, value in {"DEMO_COUNT": "2", "DEMO_GPU": "env", "DEMO_FORCE": "yes"}.items():
        monkeypatch.setenv(name, value)
    assert invoke().options == DemoOptions(count=2, gpu="env", force=True)
    table = 'count = 3\ngpu = "table"\nforce = false\nno-cache = true\n'
    assert invoke(table=table).options == DemoOptions(count=3, gpu="table", no_cache=True)
    table += 'recipe = "my.toml"'
    recipe = 'count = 4\ngpu = "recipe"\nforce = true\nno-cache = false'
    expected = DemoOptions(count=4, gpu=["table", "recipe"], force=True)
    assert invoke(table=table, recipe=recipe).options == expected
    expected = DemoOptions(count=5, gpu=["table", "recipe", "top"])
    assert invoke("--count 5 --gpu top --no-force", table, recipe).options == expected
    assert DemoOptions.load(project=".", count=5, gpu=Path("top"), force=False) == expected
    assert DemoOptions() == DemoOptions(count=1, gpu=[], force=False)


def test_a_projects_recipe_is_found_from_any_folder(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.felloe.detect]\nrecipe = "my.toml"\n[tool.felloe.notes]')
    (tmp_path / "my.toml").write_text("count = 7")
    with pytest.warns(UserWarning, match="tool.felloe.notes"):
        assert DemoOptions.load(project=tmp_path, library_only=1) == DemoOptions(count=7, library_only=1)
    with pytest.raises(Error, match="there is no project"):
        DemoOptions.load(project=tmp_path / "absent")


def test_operands_and_flags_may_be_mixed(invoke):
    invocation = invoke("a --gpu x b --gpu y c")
    assert (invocation.operands, invocation.options.gpu) == (["go", "a", "b", "c"], ("x", "y"))


def test_only_a_typed_flag_is_refused_for_having_no_effect(invoke):
    invocation = invoke("-d dist", "force = true")
    assert invocation.given == {"out", "force"}
    invocation.refuse_typed(["force", "count"], "here")
    with pytest.raises(Error, match="-d has no effect here"):
        invocation.refuse_typed(["out"], "here")


@pytest.mark.parametrize(
    ("words", "table", "expected"),
    [
        ("--count many", "", "--count is 'many'\nhint: give a whole number"),
        ("", "count = 1.5", r"\[tool.felloe.detect\] in pyproject.toml: count is '1.5'"),
        ("", "count = true", "write a number"),
        ("", "out = ['a', 'b']", "has 2 values"),
        ("", 'out = "a\\u0000"', "NUL"),
        ("--tool=pipp", "", "did you mean 'pip'"),
        ("", '"--force" = true', "did you mean 'force'"),
        ("", "library-only = 1", "unknown key 'library-only'"),
        ("--library-only 1", "", "demo has no flag --library-only"),
    ],
)
def test_a_bad_value_names_where_it_was_written(invoke, words, table, expected):
    with pytest.raises(Error, match=expected):
        invoke(words, table)


def test_help_shows_defaults_and_leaves_out_hidden_spellings(parser):
    text = " ".join(parser.format_help().split())
    assert "usage: demo [FLAG...] ACTION [PATH...]" in text
    assert "100% of it (default: dist)" in text and "how many (default: DEMO_COUNT, else 1)" in text
    assert "timing: --wait SECONDS" in text and "--no-devel" in text
    assert not any(flag in text for flag in ("--dest", "--verbose", "--no-force"))
