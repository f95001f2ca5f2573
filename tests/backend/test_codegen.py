import pytest

from felloe.backend.project.resolved import resolve_project
from felloe.backend.project.settings import read_project_settings
from felloe.backend.steps.codegen import find_mistake, generate
from felloe.errors import Error
from support.backends import TORCH, call_library

STEP = """
[[tool.felloe.backend.generate]]
command = ["{python}", "tools/generate.py", "{output}", "{torch}"]
inputs = ["tools/**/*.py", "value.txt"]
outputs = ["*.cpp"]
"""
GENERATOR = """
import pathlib, sys
import words
with open("../runs", "a") as runs:
    runs.write("x")
for name, value in (line.split()[:2] for line in open("value.txt")):
    pathlib.Path(sys.argv[1], f"{name}.cpp").write_text(words.FORM % (name, int(value)))
"""


@pytest.fixture
def runs(project, tmp_path):
    project.configure(STEP)
    project.write("tools/generate.py", GENERATOR)
    project.write("tools/words.py", """FORM = 'extern "C" long %s() { return %d; }'\n""")
    project.write("value.txt", "first 1\nsecond 2\n")
    return lambda: len((tmp_path / "runs").read_text())


@pytest.fixture
def outputs(project, tmp_path):
    (tmp_path / "work").mkdir()
    return lambda: generate(resolve_project(read_project_settings(project.root, {})), tmp_path / "work")


def test_only_what_a_generator_changed_is_compiled_again(project, runs):
    before = project.snapshot()
    # Left to itself, Python would write tools/__pycache__.
    caching = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": ""}
    assert {"first.cpp.o", "second.cpp.o"} <= set(project.wheel(env=caching).compiled)
    assert project.snapshot() == before
    project.write("value.txt", "first 1\nsecond 5\n")
    built = project.wheel()
    assert (runs(), built.compiled) == (2, ["second.cpp.o"])
    assert call_library(built.unpack() / "torch_tiny/lib/libtiny.so", "lib.second()").stdout == "5\n"


def test_a_step_runs_again_only_for_a_change(project, runs, outputs):
    first = outputs()[0]
    (project.root / "value.txt").touch()
    project.write("unrelated.txt", "")
    outputs()
    assert runs() == 1
    changes = [
        lambda: project.write("value.txt", "first 1 comment\nsecond 2\n"),
        lambda: project.write("tools/deep/new.py", ""),
        lambda: project.replace("pyproject.toml", '"{torch}"', '"{torch}", "--more"'),
        lambda: first.write_text("edited by hand"),
        first.unlink,
    ]
    for count, change in enumerate(changes, 2):
        change()
        outputs()
        outputs()
        assert runs() == count
        assert "return 1;" in first.read_text()


def test_files_that_are_no_longer_generated_go(project, runs, outputs):
    first, second = outputs()
    project.write("value.txt", "first 1\n")
    assert outputs() == [first]
    assert not second.exists()
    project.configure("")
    assert outputs() == []
    assert not first.exists()


def test_a_failed_run_is_not_remembered(project, runs, outputs):
    outputs()
    project.write("value.txt", "first 7\nsecond broken\n")
    with pytest.raises(Error, match="failed with status 1"):
        outputs()
    project.write("value.txt", "first 1\nsecond 2\n")
    assert [path.read_text()[-4] for path in outputs()] == ["1", "2"]


def test_a_step_can_read_an_earlier_ones_output(project, runs, outputs):
    project.configure(
        STEP
        + """
[[tool.felloe.backend.generate]]
command = ["cp", "{output}/first.cpp", "{output}/copy.h"]
inputs = ["{output}/first.cpp"]
outputs = ["copy.h"]
"""
    )
    assert "return 1;" in outputs()[-1].read_text()
    project.write("value.txt", "first 3\n")
    assert "return 3;" in outputs()[-1].read_text()


OPS = "backend: PrivateUse1\ncpp_namespace: tiny\nsupported:\n  - neg  # café\n"


def test_a_list_of_ops_as_windows_saves_it(project, outputs):
    project.configure('backend-stubs = "ops.yaml"')
    project.write("ops.yaml", OPS.replace("\n", "\r\n").encode("utf-8-sig"))
    assert "at::Tensor neg(" in outputs()[0].read_text()


def test_torchgens_refusal_is_explained(project, outputs):
    project.configure('backend-stubs = "ops.yaml"')
    project.write("ops.yaml", OPS.replace("neg", "sigmod"))
    with pytest.raises(Error, match=r"lists 'sigmod', .*\nhint: did you mean 'sigmoid'"):
        outputs()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (OPS.replace("neg", "add").encode(), "add.Scalar_out, add.Tensor"),
        (OPS.replace("neg", "aten::neg").encode(), "write one of: neg, neg.out"),
        (OPS.replace("neg", "qqqqqqq").encode(), "native_functions.yaml"),
        (OPS.replace("supported", "suported").encode(), "did you mean 'supported'?"),
        (OPS.replace("PrivateUse1", "tiny").encode(), "write `backend: PrivateUse1`"),
        (OPS.replace("  -", "\t-").encode(), "is not valid YAML"),
        (OPS.encode("utf-16"), "save the file as UTF-8"),
    ],
    ids=["overload", "namespace", "unlike", "key", "backend", "tab", "utf-16"],
)
def test_mistakes_in_a_list_of_ops(project, text, expected):
    assert find_mistake(project.write("ops.yaml", OPS), TORCH.root) is None
    assert expected in str(find_mistake(project.write("ops.yaml", text), TORCH.root))
