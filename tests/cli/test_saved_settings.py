"""Recipes, `[tool.felloe.<command>]` and profiles, as people save them."""

import pytest

from felloe import Error, RelocateOptions, RetagOptions
from felloe.sdk import load_profile
from felloe.settings.layers import expand_variables
from support import sdks
from support.commands import felloe
from support.wheels import make_wheel

SAVED_AS = {
    "plain": lambda text: text.encode(),
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
}


@pytest.fixture
def retag(tmp_path):
    wheel = make_wheel(tmp_path, {}, tag="py3-none-any")
    return lambda *flags, **options: felloe("retag", wheel, "--json", *flags, cwd=tmp_path, **options).json


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_flags_override_the_recipe_which_overrides_pyproject(tmp_path, retag, save):
    (tmp_path / "pyproject.toml").write_bytes(
        save('[tool.felloe.retag]\nlocal = "project"\nwheel-dir = "é b"\n')
    )
    (tmp_path / "my.toml").write_bytes(save('format = 1\nlocal = "${LABEL:-recipe}"\ndry-run = true\n'))

    def path(*flags, **options):
        return retag(*flags, **options)["wheels"][0]["path"].removesuffix("-py3-none-any.whl")

    assert path() == "é b/demo-1.0+project"
    assert path("--recipe", "my.toml") == "é b/demo-1.0+recipe"
    assert path("--recipe", "my.toml", env={"LABEL": "variable"}) == "é b/demo-1.0+variable"
    assert path("--recipe", "my.toml", "--local", "flag") == "é b/demo-1.0+flag"
    assert len(list(tmp_path.glob("é b/*"))) == 1


def test_a_switch_is_turned_off_by_a_stronger_source(tmp_path, retag):
    (tmp_path / "pyproject.toml").write_text('[tool.felloe.retag]\nlocal = "x"\ndry-run = true\n')
    (tmp_path / "my.toml").write_text("dry-run = false\n")

    def is_written(*flags):
        return retag(*flags)["wheels"][0]["size"] is not None

    assert not is_written()
    assert not is_written("--recipe", "my.toml", "--dry-run")
    assert not (tmp_path / "wheelhouse").exists()
    assert is_written("--recipe", "my.toml")
    assert is_written("--no-dry-run")


def test_json_can_be_saved(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.felloe.retag]\njson = true\n")
    assert "absent.whl" in felloe("retag", "absent.whl", cwd=tmp_path, status=2).json["error"]["message"]


@pytest.mark.parametrize(
    ("heading", "hint"),
    [
        ("tool.felloe.retga", "did you mean [tool.felloe.retag]?"),
        ("tool.felloe.Retag", "did you mean [tool.felloe.retag]?"),
        ("tool.felloe.bundel", "did you mean [tool.felloe.bundle]?"),
        ("tool.felloe.repair", "did you mean [tool.felloe.bundle]?"),
        ("tool.felloe", "move it to [tool.felloe.retag]"),
        ("[tool.felloe.retag]", "write [tool.felloe.retag]"),
    ],
)
def test_a_mistyped_table_is_refused(tmp_path, retag, heading, hint):
    (tmp_path / "pyproject.toml").write_text(f'[{heading}]\nmax-size = "1kB"\n')
    assert retag(status=2)["error"]["hint"] == hint


@pytest.mark.parametrize(
    "heading",
    ["tool.felloe.notes", "tool.feloe.retag", "tool.Felloe.retag", "tools.felloe.retag", "felloe.retag"],
)
def test_a_table_that_may_be_meant_for_something_else_draws_a_warning(tmp_path, heading):
    (tmp_path / "pyproject.toml").write_text(f"[{heading}]\ndry-run = true\n")
    with pytest.warns(UserWarning, match=f"{heading}.* is not read"):
        assert RetagOptions.load(project=tmp_path) == RetagOptions()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", ["not toml", "tool = 1", "[tool.other.retag]\n[tool.felloe.backend]"])
def test_the_rest_of_pyproject_is_left_alone(tmp_path, text):
    (tmp_path / "pyproject.toml").write_text(text)
    assert RetagOptions.load(project=tmp_path) == RetagOptions()


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [("cp1252", "line 2, is not UTF-8"), ("utf-16-le", "UTF-8"), ("utf-32", "UTF-8")],
)
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding, expected):
    (tmp_path / "pyproject.toml").write_bytes('[tool.felloe.retag]\nwheel-dir = "é"\n'.encode(encoding))
    with pytest.raises(Error, match=expected):
        RetagOptions.load(project=tmp_path)


def test_a_built_in_recipe_works_from_python(monkeypatch):
    monkeypatch.setenv("MANYLINUX_VERSION", "manylinux_2_28_x86_64")
    options = RelocateOptions.load(recipe="triton-rocm", match="extra*.whl")
    assert (options.plat, options.flatten) == ("manylinux_2_28_x86_64", ("triton/backends/amd/lib",))
    wheels = ["dist/triton-1.whl", "extra-1.whl", "triton/torch-1.whl"]
    assert [options.selects(wheel) for wheel in wheels] == [True, True, False]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('wheel_dir = "x"', "did you mean 'wheel-dir'?"),
        ('force = "yes"', "write true or false"),
        ("local = 7.1", "in quotes"),
        ("local = \u201cx\u201d", "quotes must be straight"),
        ('[tool.felloe.retag]\nlocal = "x"', "remove the heading"),
        ('local\xa0= "x"\n', "no-break"),
        ('local = "x"\rforce = true\r', "carriage return"),
        ('```toml\nlocal = "x"\n```', "remove the ```"),
        (r'wheel-dir = "C:\Users"', "'single quotes'"),
        (r'wheel-dir = "C:\new\temp"', "'single quotes'"),
        ("local = rocm", "text needs quotes"),
        ("format = 2", "upgrade felloe"),
        ('format = "1"', "without quotes"),
    ],
)
def test_a_bad_recipe_names_the_cause(tmp_path, retag, text, expected):
    error = retag("--recipe", sdks.write(tmp_path / "my.toml", text), status=2)["error"]
    assert "my.toml" in error["message"] and expected in error["hint"]


def test_only_the_two_forms_of_variable_are_expanded(monkeypatch):
    for name, value in {"ORIGIN": "never", "SET": "$ORIGIN/s", "EMPTY": ""}.items():
        monkeypatch.setenv(name, value)
    text = "${SET:-d} ${EMPTY:-${ORIGIN}/d} ${SET:+p} [${EMPTY:+p}] $ORIGIN ${ORIGIN} $SET"
    assert expand_variables(text) == "$ORIGIN/s ${ORIGIN}/d p [] $ORIGIN ${ORIGIN} $SET"


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_profile_reads_the_same_however_it_was_saved(tmp_path, save):
    (tmp_path / "toy é.toml").write_bytes(save(sdks.TOY_PROFILE.read_text()))
    assert load_profile(tmp_path / "toy é.toml") == load_profile(sdks.TOY_PROFILE)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("opens =", "open =", r"linux.companions\[0\]: unknown key 'open'\nhint: did you mean 'opens'"),
        ('["libtoy*.so*"]', '"libtoy*.so*"', "at linux.libraries: expected `array`, got `str`"),
        ('name = "toy"', "", "missing key `name`"),
        ("format = 1", "format = 2", "upgrade felloe"),
        ('file = "VERSION"', 'file = "V"\npatterns = ["("]', "not a regular expression"),
    ],
)
def test_a_bad_profile_names_the_key(tmp_path, old, new, expected):
    with pytest.raises(Error, match=expected):
        load_profile(sdks.write(tmp_path / "toy.toml", sdks.TOY_PROFILE.read_text().replace(old, new)))
