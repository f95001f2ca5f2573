"""Running code generators, each again only when its command, inputs or outputs have changed."""

import hashlib
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import msgspec
from wcmatch import glob

from felloe.backend.log import status
from felloe.backend.project.config import CodeGenerator
from felloe.backend.project.resolved import ResolvedProject
from felloe.backend.workspace import OWN_FOLDER
from felloe.errors import Error, SettingsError
from felloe.sdk import fill
from felloe.spelling import did_you_mean
from felloe.text import write_if_changed

# The keys of torchgen's list of ops.
_OP_LISTS = ("supported", "autograd", "symint")
_KEYS = (
    *("backend", "class_name", "cpp_namespace", "extra_headers", "use_out_as_primary", "device_guard"),
    *("full_codegen", "non_native", "ir_gen", *_OP_LISTS),
)


class _File(msgspec.Struct, frozen=True):
    digest: str
    modified: int


class _Run(msgspec.Struct, frozen=True):
    key: str
    outputs: dict[str, _File]


def generate(project: ResolvedProject, work: Path) -> list[Path]:
    """Bring `work/generated` up to date, and return the declared outputs."""
    output, log = work / "generated", work / OWN_FOLDER / "generated.json"
    output.mkdir(exist_ok=True)
    earlier = _read_log(log)
    known: dict[str, _File] = {}
    for earlier_run in earlier:
        known |= earlier_run.outputs
    current: dict[str, _File] = {}
    runs: list[_Run] = []
    for step, folder in _steps(project, output):
        command = _command(project, step, output)
        key = _key(project, step, output)
        run = _reusable_run(earlier, key, output)
        if run is None:
            # A generator that no longer writes a file must not appear to.
            for name in set(_matches(step.outputs, output)) - current.keys():
                (output / name).unlink()
            _execute(command, folder, project)
            run = _Run(key, _collect(step, command, output, known))
        runs.append(run)
        current |= run.outputs
    for name in known.keys() - current:
        (output / name).unlink(missing_ok=True)
    write_if_changed(log, msgspec.json.encode(runs).decode())
    return [output / name for name in current]


def _steps(project: ResolvedProject, output: Path) -> list[tuple[CodeGenerator, Path]]:
    """Return each generator, and the folder to run it in."""
    steps = [(step, project.settings.root) for step in project.config.generate]
    if project.config.backend_stubs:
        ops = _ops_file(project)
        if not ops.is_file():
            raise SettingsError(f"{ops} does not exist", "correct backend-stubs")
        if find_spec("yaml") is None:
            raise Error("torchgen needs PyYAML, which is not installed", "install felloe's `backend` extra")
        literal = str(ops).replace("{", "{{").replace("}", "}}")
        # torchgen pastes the output folder into an #include as it was given, so that is ".".
        stubs = CodeGenerator(
            command=("{python}", "-m", "torchgen.gen_backend_stubs", "-s", literal, "-o", "."),
            inputs=(glob.escape(literal),),
            outputs=("*NativeFunctions.h", "Register*PrivateUse1.cpp"),
        )
        steps.insert(0, (stubs, output))
    return steps


def _ops_file(project: ResolvedProject) -> Path:
    return project.settings.path(project.config.backend_stubs or "")


def _placeholders(project: ResolvedProject, output: Path) -> dict[str, object]:
    values: dict[str, object] = {
        "python": sys.executable,
        "output": output,
        "torch": project.torch_release,
        "torch-dir": project.torch.root,
    }
    if project.sdk:
        values["sdk-dir"] = project.sdk.root
    return values


def _command(project: ResolvedProject, step: CodeGenerator, output: Path) -> list[str]:
    return [fill(word, _placeholders(project, output), "a generate command") for word in step.command]


def _key(project: ResolvedProject, step: CodeGenerator, output: Path) -> str:
    root = project.settings.root
    literals = {name: glob.escape(str(value)) for name, value in _placeholders(project, output).items()}
    digests: dict[str, str] = {}
    for pattern in step.inputs:
        names = _matches([fill(pattern, literals, "a generate input")], root)
        if not names:
            raise SettingsError(f"the generate input {pattern!r} matches no file in {root}", "correct it")
        digests |= {name: _digest(root / name) for name in names}
    # The command as declared: an isolated build has a new path to Python each time.
    sdk_root = project.sdk.root if project.sdk else None
    facts = (step, digests, project.torch.version, project.torch.git_version, (sdk_root, project.sdk_version))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _execute(command: list[str], folder: Path, project: ResolvedProject) -> None:
    status(f"generating: {shlex.join(command)}")
    environment = dict(os.environ)
    is_torchgen = folder != project.settings.root
    if is_torchgen and project.settings.switches.text("PYTORCH_INSTALL_DIR"):
        # torchgen must be the one that came with the torch being built against.
        search = [str(project.torch.root.parent), environment.get("PYTHONPATH", "")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, search))
    try:
        code = subprocess.run(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL).returncode
    except OSError as error:
        raise Error(
            f"cannot run the generator {command[0]}: {error.strerror}",
            'give the command as a list of words, such as ["{python}", "generate.py", "{output}"]',
        ) from error
    if not code:
        return
    if is_torchgen:
        mistake = find_mistake(_ops_file(project), project.torch.root)
        if mistake is not None:
            raise mistake
    raise Error(f"the generator failed with status {code}: {shlex.join(command)}", "see its output above")


def _collect(
    step: CodeGenerator, command: list[str], output: Path, known: dict[str, _File]
) -> dict[str, _File]:
    files = {}
    for pattern in step.outputs:
        names = _matches([pattern], output)
        if not names:
            raise Error(
                f"the generator wrote no {pattern} in {output}: {shlex.join(command)}",
                "make it write to {output}, or correct `outputs`; torchgen needs at least one supported op",
            )
        for name in names:
            path, before = output / name, known.get(name)
            digest = _digest(path)
            # A file that came out the same gets its old date back, and so is not compiled again.
            if before and before.digest == digest:
                os.utime(path, ns=(before.modified, before.modified))
            files[name] = _File(digest, path.stat().st_mtime_ns)
    return files


def _reusable_run(earlier: list[_Run], key: str, output: Path) -> _Run | None:
    for run in earlier:
        if run.key == key and _intact(run, output):
            return run
    return None


def _intact(run: _Run, output: Path) -> bool:
    return all(
        (output / name).is_file() and _digest(output / name) == file.digest
        for name, file in run.outputs.items()
    )


def _matches(patterns: Iterable[str], folder: Path) -> list[str]:
    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.NODIR
    names = glob.glob(list(patterns), root_dir=folder, flags=flags)
    return sorted(name for name in names if "__pycache__" not in name and (folder / name).is_file())


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_log(log: Path) -> list[_Run]:
    try:
        return msgspec.json.decode(log.read_bytes(), type=list[_Run])
    except (OSError, msgspec.DecodeError):
        return []


def find_mistake(path: Path, torch_root: Path) -> SettingsError | None:
    """Return an error that names the mistake in a list of ops, if one is found.

    torchgen reports one only with a traceback. Ask only once it has failed, so that no file is refused
    which some release of it takes.
    """
    import yaml

    try:
        table = yaml.safe_load(path.read_text(encoding="utf-8"))
    except UnicodeDecodeError:
        return SettingsError(f"{path} is not UTF-8 text", "save the file as UTF-8")
    except yaml.YAMLError as error:
        return SettingsError(f"{path} is not valid YAML: {error}", "mend that line, and indent with spaces")
    if not isinstance(table, dict):
        return None
    for key in table:
        if key not in _KEYS:
            return SettingsError(f"{path} has the unknown key {key!r}", did_you_mean(str(key), _KEYS))
    backend = table.get("backend")
    if not str(backend).startswith("PrivateUse"):
        return SettingsError(
            f"{path} gives {backend!r} as the backend",
            "write `backend: PrivateUse1`, whatever the device's name",
        )
    known = _op_names(torch_root)
    if not known:
        return None
    listed: list[str] = []
    for key in _OP_LISTS:
        if isinstance(table.get(key), list):
            listed += map(str, table[key])
    for op in listed:
        if op not in known:
            return SettingsError(f"{path} lists {op!r}, which is not one of torch's ops", _advice(op, known))
    return None


def _op_names(torch_root: Path) -> set[str]:
    catalogue = torch_root.parent / "torchgen/packaged/ATen/native/native_functions.yaml"
    if not catalogue.is_file():
        return set()
    text = catalogue.read_text(encoding="utf-8")
    # The forms that torchgen derives are named after `autogen`.
    lines = re.findall(r"^(?:- func| +autogen): ([^(\n]+)", text, re.MULTILINE)
    return {name.strip() for line in lines for name in line.split(",")}


def _advice(op: str, known: set[str]) -> str:
    stem = op.removeprefix("aten::").partition(".")[0]
    overloads = sorted(name for name in known if name.partition(".")[0] == stem)
    if overloads:
        return f"write one of: {', '.join(overloads)}"
    return did_you_mean(op, known, "name it as torchgen's native_functions.yaml does")
