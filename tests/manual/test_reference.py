"""The manual's links lead somewhere, and its reference matches the code."""

import re
import sys

import msgspec
import pytest

from felloe.cli.dispatch import build_parser
from felloe.commands import COMMANDS
from felloe.sdk import Profile, built_in_profiles
from support.commands import run
from support.manual import MANUAL, read_page
from support.rigs import ROOT

PAGES = [ROOT / "README.md", *sorted(MANUAL.rglob("*.md"))]
SOURCE = ROOT / "src/felloe"
# Variables that felloe only hands on to a tool, or that mean the same to every program.
UNDOCUMENTED_VARIABLES = {"APPDATA", "PATH", "TERM", "XDG_CONFIG_DIRS", "XDG_CONFIG_HOME"}


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def links_of(page):
    """Return the file and the anchor of each link within the repository."""
    links = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
        links.append(((page.parent / file).resolve() if file else page, anchor))
    return links


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def section(page, heading):
    return read_page(page).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def source_text():
    paths = [*SOURCE.rglob("*.py"), *SOURCE.rglob("*.toml")]
    return "\n".join(path.read_text(encoding="utf-8") for path in paths if "template" not in str(path))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in links_of(page):
        assert target.exists(), target
        if anchor:
            assert anchor in anchors_of(target), target


def test_the_index_lists_every_page():
    index = MANUAL / "index.md"
    listed = {target for target, _ in links_of(index)}
    assert set(MANUAL.rglob("*.md")) - listed == {index}


def test_the_generated_parts_are_current():
    run(sys.executable, ROOT / "scripts/update-docs", "--check")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_long_flag_of_the_help_is_in_the_reference(command):
    text = section("reference/cli", f"felloe {command}") + section("reference/cli", "Flags of every command")
    spellings = "".join(re.findall(r"^- (.*?`): ", text, re.MULTILINE))
    documented = set(re.findall(r"`(--[\w-]+)", spellings))
    help_text = build_parser([command])[1][command].format_help()
    in_help = set(re.findall(r"^  (?:-\w[^,\n]*, )?(--[\w-]+)", help_text, re.MULTILINE))
    assert in_help == documented | {"--help"}


def keys_of(kind):
    """Return the keys of every table that a value of this type may hold, at any depth."""
    keys = set()
    if isinstance(kind, msgspec.inspect.StructType):
        for field in kind.fields:
            keys |= {field.encode_name} | keys_of(field.type)
    for part in getattr(kind, "types", ()):
        keys |= keys_of(part)
    for attribute in ("item_type", "value_type"):
        if hasattr(kind, attribute):
            keys |= keys_of(getattr(kind, attribute))
    return keys


def test_the_profile_keys_are_those_of_the_code():
    text = read_page("reference/profiles")
    keys = keys_of(msgspec.inspect.type_info(Profile))
    assert [key for key in keys if not re.search(rf"[`\[.]{key}[`\]]", text)] == []
    listed = re.findall(r"`(.*?)`", "".join(re.findall(r"^- (.*?`): ", text, re.MULTILINE)))
    assert set(listed) - keys == set()


def test_the_variables_are_those_of_the_code():
    text = read_page("reference/environment")
    documented = set(re.findall(r"`([A-Z][A-Z_]+)[`=]", text))
    source = source_text()
    # The installers' own variables are put together from the names of their settings.
    unused = {name for name in documented if name not in source.upper() and not name.startswith("UV_")}
    assert unused == set()

    read = set(re.findall(r'(?:environ\.get\(|environ\[|getenv\(|variable=|"variable", )"([A-Z_]+)"', source))
    for profile in built_in_profiles():
        read.update(profile.find.variables)
    switches = set(re.findall(r"`([A-Z][A-Z_]+)[`=]", section("reference/backend", "Switches")))
    missing = read - documented - switches - UNDOCUMENTED_VARIABLES
    assert {name for name in missing if not name.startswith(("PIP_", "UV_"))} == set()


def test_troubleshooting_quotes_real_messages():
    text = read_page("guides/troubleshooting")
    _, _, about_felloe = text.partition("\n## From ")
    source = source_text()
    for message in re.findall(r"^### `(.*)`", about_felloe, re.MULTILINE):
        for part in message.split(" ... "):
            assert part in source, part


def test_every_package_has_a_subject():
    owners = re.findall(r"^\| `(\w+)` \|", read_page("internals/architecture"), re.MULTILINE)
    assert sorted(owners) == sorted(path.parent.name for path in SOURCE.glob("*/__init__.py"))
