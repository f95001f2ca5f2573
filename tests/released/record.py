"""Records pins from the felloe of the Python that runs it.

.venv/bin/python tests/released/record.py wheel CASE... --reason "why its bytes change"
RELEASE/.venv/bin/python tests/released/record.py write CASE FOLDER    # to compare a wheel by hand
RELEASE/.venv/bin/python tests/released/record.py all                  # only from a release's checkout
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import sys
import tarfile
import tempfile
import venv
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import felloe
from released import HERE, PINS, backend_project, flags, python_api, results, written_wheels
from released.workshop import EXAMPLE_URL, add_release, lay_out, serving, succeed, write_files
from support.commands import run

CHECKOUT = Path(felloe.__file__).parents[2]
STORE = HERE / "stored" / felloe.__version__
PYPROJECT = '[project]\nname = "ours"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = []\n'


@contextlib.contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory(prefix="felloe-") as folder, contextlib.chdir(folder):
        os.environ["FELLOE_CACHE_DIR"] = f"{folder}/cache"
        lay_out()
        yield


def save(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def record_wheel(case, reason):
    path = PINS / "wheels" / f"{case}.json"
    with scratch_folder():
        wheel = written_wheels.write_wheel(case)
        members = written_wheels.describe_wheel(wheel)
    reasons = []
    if reason and path.exists():
        earlier = json.loads(path.read_bytes())
        changes = written_wheels.differences(earlier["members"], members)
        if not changes and earlier["name"] == wheel.name:
            return
        print(case, *changes, sep="\n  ")
        reasons = [*earlier["changed-since-release"], reason]
    save(path, {"name": wheel.name, "changed-since-release": reasons, "members": members})


def user_manual():
    pages = [CHECKOUT / "README.md", *(CHECKOUT / "docs").rglob("*.md")]
    for_users = [page for page in pages if page.stem != "architecture" and "internals" not in page.parts]
    return "\n".join(page.read_text(encoding="utf-8") for page in sorted(for_users))


def words_shown():
    """Return each name that the manual sets as code. A flag counts as its keyword too."""
    code = " ".join(re.findall(r"(?s:```.*?```)|`[^`]+`", user_manual()))
    return {*re.findall(r"\w+", code), *re.findall(r"\w+", code.replace("--", " ").replace("-", "_"))}


def record_interface():
    shown = words_shown()
    save(PINS / "api.json", python_api.describe_api(shown))
    with scratch_folder():
        save(PINS / "flags.json", {command: flags.describe_flags(command) for command in flags.OPERANDS})
        commands, records = results.observe_results()
    for outcome in commands.values():
        outcome["json"] = results.describe_shape(outcome["json"], shown)
    save(PINS / "commands.json", commands)
    save(PINS / "records.json", {name: results.describe_shape(records[name], shown) for name in records})


def record_finding_codes():
    codes = re.findall(r"^\| `([a-z0-9-]+)` \| (?:error|warning|note)\b", user_manual(), re.MULTILINE)
    save(PINS / "finding-codes.json", sorted(set(codes)))


def record_profiles():
    """Keep built-in profiles, since users start their own from a copy."""
    for name in ("cuda", "rocm"):
        write_files(STORE, {f"{name}.toml": (CHECKOUT / f"src/felloe/sdk/profiles/{name}.toml").read_bytes()})


def record_slimmed():
    """Keep a slimmed wheel, and a site of wheels that were split by GPU."""
    succeed("bundle @acme --sdk acme.toml=sdk --add-path host --local acme3.1 -w bundled")
    succeed("split @bundled --sdk acme.toml --gpu chip10 --gpu chip20 -w split")
    succeed("index split -o split-site --per-family --sdk acme.toml")
    shutil.copytree("split-site", STORE / "split-site")


def record_installed():
    """Keep the dist-info of an installed package, and the pyproject.toml of the uv project that it is in."""
    add_release("house", 0)
    write_files(".", {"no-gpu/empty": "", "project/pyproject.toml": PYPROJECT})
    succeed("index house -o site --sdk acme.toml")
    with serving("site") as url:
        words = results.INSTALL.replace("{url}", url).replace("--python env", "--project project")
        succeed(f"{words} --skip-verify")
    (origin,) = Path("project/.venv").rglob("acme_backend-*/felloe-origin.json")
    for path in (origin, Path("project/pyproject.toml")):
        write_files(STORE / "project", {path.name: path.read_text().replace(url, EXAMPLE_URL)})


def record_indexes():
    """Publish a site whose release 1.0 is pruned and 1.2 yanked, a lock from it, and a site of families."""
    for number in range(3):
        add_release("house", number)
    succeed(
        "index house -o site --sdk acme.toml --title 'Acme wheels' --url https://wheels.example.com/acme/"
        " --extra-index-url https://ordinary.example.com/ --package acme-backend --keep 2"
        " --pair acme-backend==1.*:acme-runtime==3.*"
    )
    succeed("index -o site --yank 'acme_backend-1.2*' --reason 'wrong kernels'")
    add_release("families/chip1x", 0)
    add_release("families/chip2x", 1)
    succeed("index families -o family-site --per-family --sdk acme.toml")
    for site in ("site", "family-site"):
        shutil.copytree(site, STORE / site)
    venv.create("env", symlinks=True)
    with serving("site") as url:
        install = results.INSTALL.replace("{url}", url)
        Path("no-gpu").mkdir()
        succeed(f"{install} --dry-run --lock pylock.toml --constraints constraints.txt")
    lock = Path("pylock.toml").read_text().replace(url, EXAMPLE_URL)
    write_files(STORE, {"pylock.toml": lock, "constraints.txt": Path("constraints.txt").read_text()})


def record_jit_cache():
    write_files(".", {"op.c": "int op(void) { return 42; }\n"})
    # The records name Python's folder and the compiler's, which must not be anyone's home.
    code = "import sys; sys.base_prefix = '/usr'; from felloe import jit; jit.build('op.c')"
    run(sys.executable, "-c", code, env={"PATH": "/usr/bin", "LDFLAGS": "-nostdlib -s"})
    shutil.copytree("cache/jit-v1", STORE / "cache/jit-v1", ignore=shutil.ignore_patterns("locks"))


def record_build_folder():
    """Keep an sdist's record, and felloe's own files of a build folder. CMake's fit only one machine."""
    backend_project.write_project("kept.h dropped.h")
    date = "2024-03-09T23:30:00-08:00"
    git = ["git", "-C", "project", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        run(*git, *words, env={"GIT_COMMITTER_DATE": date, "GIT_AUTHOR_DATE": date})
    with tarfile.open(backend_project.call_hook("build_sdist", PACKAGE_VERSION="rc.7")) as sdist:
        for member in sdist:
            name = member.name.partition("/")[2]
            if name in ("PKG-INFO", "felloe-source.toml"):
                write_files(STORE / "sdist", {name: sdist.extractfile(member).read()})
    backend_project.call_hook("build_wheel")
    places = {
        os.getcwd(): "/old",
        sys.prefix: "/old/venv",
        sys.base_prefix: "/usr",
        str(CHECKOUT): "/old/felloe",
    }
    for path in [*Path("build/Release/felloe-v1").rglob("*"), *Path("build/Release/generated").iterdir()]:
        # The modules and the copy of the CMake module are written anew by every build.
        if path.is_file() and path.suffix != ".py" and path.name != "Felloe.cmake":
            text = path.read_text()
            for place, stand_in in places.items():
                text = text.replace(place, stand_in)
            write_files(STORE / "build-folder", {str(path.relative_to("build")): text})


def record_all():
    shutil.rmtree(STORE, ignore_errors=True)
    record_profiles()
    for record in (record_indexes, record_slimmed, record_installed, record_jit_cache, record_build_folder):
        with scratch_folder():
            record()
    record_interface()
    record_finding_codes()
    for case in written_wheels.CASES:
        record_wheel(case, reason=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("all")
    wheel = actions.add_parser("wheel")
    wheel.add_argument("cases", nargs="+", choices=written_wheels.CASES)
    wheel.add_argument("--reason", required=True)
    write = actions.add_parser("write")
    write.add_argument("case", choices=written_wheels.CASES)
    write.add_argument("folder", type=lambda text: Path(text).resolve())
    args = parser.parse_args()

    # Nothing of the caller's environment may reach a pin.
    os.environ.clear()
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.defpath}"
    if args.action == "all":
        record_all()
    elif args.action == "wheel":
        for case in args.cases:
            record_wheel(case, args.reason)
    else:
        args.folder.mkdir(parents=True, exist_ok=True)
        with scratch_folder():
            print(shutil.copy(written_wheels.write_wheel(args.case), args.folder))


if __name__ == "__main__":
    main()
