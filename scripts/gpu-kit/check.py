"""Launch felloe's kernels on this machine's GPU, and write gpu-report.txt and gpu-log.txt.

It needs no network, and installs only into a temporary folder. PYTHON names the Python that has torch.
With FELLOE_REHEARSE_GPU=sm_90, each test builds what it would launch, and needs no GPU.
"""

import argparse
import contextlib
import os
import platform
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

KIT = Path(__file__).resolve().parent
sys.path[:0] = [str(KIT), str(KIT / "tests")]

from report import Report, excerpt, results_of  # noqa: E402

from support.gpu_machine import NoGpu, find_gpu  # noqa: E402

FIRST_TESTS = "test_slim.py"
# The first tests have the machine to themselves, unless they hang.
HEAD_START_SECONDS = 120
# It leaves one minute of the eight to delete a few gigabytes in.
TIME_LIMIT_SECONDS = 420
NO_TESTS_SELECTED = 5
DESCRIBE_TORCH = """
import importlib.metadata, importlib.util
folders = importlib.util.find_spec("torch").submodule_search_locations
print(importlib.metadata.version("torch"), "in", *folders)
"""


class Stop(Exception):
    """The run cannot go on."""


class Interrupted(BaseException):
    """A signal came, or the time is up."""


class Bench:
    """A temporary environment: the kit's packages in front of this Python's own."""

    def __init__(self, folder, log):
        self.folder = folder
        self.python = folder / "env/bin/python"
        self.variables = variables_for_tests(folder)
        self._log = log
        self._outputs = {}

    def install(self):
        venv.create(self.folder / "env", symlinks=True)
        wheels = sorted(KIT.glob("wheels/*.whl"))
        pips = [wheel for wheel in wheels if wheel.name.startswith("pip-")]
        if not pips:
            raise Stop(f"{KIT} lacks its wheels; copy the whole folder")
        installer = self.start("install", self.python, pips[0] / "pip", "install", "--no-index", *wheels)
        if installer.wait():
            raise Stop(f"the kit's wheels could not be installed:\n{excerpt(self.output(installer))}")
        # Unlike PYTHONPATH, a .pth file also holds in programs that set that variable or ignore it.
        (packages,) = self.folder.glob("env/lib/python*/site-packages")
        lines = [f"import site; site.addsitedir({folder!a})\n" for folder in own_package_folders()]
        (packages / "machine.pth").write_text("".join(lines))

    def start(self, name, *command, **variables):
        """Start a program in a process group of its own."""
        path = self.folder / f"{name}.log"
        with path.open("wb") as output:
            process = subprocess.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                env={**self.variables, **variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._outputs[process] = path
        return process

    def output(self, process):
        return self._outputs[process].read_text(encoding="utf-8", errors="replace")

    def close(self):
        """End what is still running, and write the log."""
        with self._log.open("w", encoding="utf-8") as log:
            for process, path in self._outputs.items():
                if process.poll() is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    # A process that is stuck in the driver does not end.
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(5)
                log.write(f"==== {path.stem}\n{self.output(process)}\n")


def own_package_folders():
    """Return where this Python finds packages outside its standard library, in its order."""
    folders = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    return folders + site.getsitepackages()


def variables_for_tests(folder):
    """Return the machine's variables, without those that would steer pip, pytest or felloe."""
    variables = {}
    for name, value in os.environ.items():
        steers = name.startswith(("PIP_", "PYTEST_", "FELLOE_")) or name in ("PYTHONPATH", "PYTHONOPTIMIZE")
        if not steers or name == "FELLOE_REHEARSE_GPU":
            variables[name] = value
    programs = [str(folder / "env/bin"), *os.get_exec_path()]
    for name in ("CUDA_HOME", "CUDA_PATH", "ROCM_PATH"):
        if variables.get(name):
            programs.append(os.path.join(variables[name], "bin"))
    (folder / "tmp").mkdir()
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    variables.update(
        PATH=os.pathsep.join([*programs, "/usr/local/cuda/bin", "/opt/rocm/bin"]),
        TMPDIR=str(folder / "tmp"),
        FELLOE_CACHE_DIR=str(folder / "cache"),
        PIP_CONFIG_FILE=os.devnull,
        PIP_COMPILE="0",
        PIP_NO_CACHE_DIR="1",
        PIP_DISABLE_PIP_VERSION_CHECK="1",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        PYTHONPYCACHEPREFIX=str(folder / "bytecode"),
        PYTHONUNBUFFERED="1",
    )
    return variables


def check(bench, report, selection):
    """Describe the machine, install the kit and run the tests."""
    version, processor, source = (KIT / "made-for").read_text().split(maxsplit=2)
    report.facts["felloe"] = source.strip()
    report.facts["system"] = f"{platform.platform()}, {len(os.sched_getaffinity(0))} cores"
    report.facts["Python"] = f"{platform.python_version()} at {sys.executable}"
    report.save()
    gpu = None
    try:
        gpu = find_gpu()
        report.facts["GPU"] = f"{gpu.target} ({gpu.name})"
    except NoGpu as error:
        report.problems.append(str(error))

    own_version = ".".join(platform.python_version_tuple()[:2])
    own_processor = platform.machine()
    if (own_version, own_processor) != (version, processor):
        raise Stop(
            f"the kit is for Python {version} on {processor}, and this is {own_version} on {own_processor}\n"
            f"hint: set PYTHON, or run `make gpu-kit GPU_PYTHON={own_version} GPU_PROCESSOR={own_processor}`"
        )
    bench.install()
    report.facts["torch"] = describe(bench, "torch", bench.python, "-c", DESCRIBE_TORCH, line_with=" in ")
    if gpu is not None and gpu.sdk == "rocm":
        report.facts["hipcc"] = describe(bench, "hipcc", "hipcc", "--version", line_with="HIP version")
    else:
        report.facts["nvcc"] = describe(bench, "nvcc", "nvcc", "--version", line_with="release")

    options = ["-k", selection]
    if selection:
        report.facts["only"] = selection
    if gpu is None:
        # This still shows whether the kit is whole, before someone carries it further.
        options.append("--collect-only")
    run_tests(bench, report, options)


def describe(bench, name, *command, line_with):
    """Return the line of a program's output that gives a version."""
    if shutil.which(str(command[0]), path=bench.variables["PATH"]):
        process = bench.start(name, *command)
        if process.wait() == 0:
            for line in bench.output(process).splitlines():
                if line_with in line:
                    return line
    return "not found"


def run_tests(bench, report, options):
    """Run each file of tests in a process of its own: the slimmed kernels first, then the rest together."""
    others = sorted(path.name for path in KIT.glob("tests/gpu/test_*.py") if path.name != FIRST_TESTS)
    waiting = [FIRST_TESTS, *others]
    for name in waiting:
        report.result_files[name] = bench.folder / f"{name}.results"
    most_at_once = max(2, len(os.sched_getaffinity(0)) // 2)
    running = {}
    while waiting or running:
        has_head_start = FIRST_TESTS in running and report.seconds < HEAD_START_SECONDS
        if waiting and not has_head_start and len(running) < most_at_once:
            name = waiting.pop(0)
            print(f"[{report.seconds:3.0f} s] starting {name}", flush=True)
            command = [bench.python, "-m", "pytest", "-m", "gpu", "-v", "--tb=short", "-pno:cacheprovider"]
            command += [f"--basetemp={bench.folder / Path(name).stem}", *options, KIT / "tests/gpu" / name]
            running[name] = bench.start(name, *command, FELLOE_GPU_RESULTS=str(report.result_files[name]))
            continue
        time.sleep(0.2)
        for name, process in list(running.items()):
            if process.poll() is not None:
                del running[name]
                note_ending(report, name, process.returncode, bench.output(process))
        report.save()


def note_ending(report, name, status, output):
    """Record what pytest's exit status says beyond the results of the tests."""
    path = report.result_files[name]
    if status == NO_TESTS_SELECTED and not path.exists() and "only" in report.facts:
        del report.result_files[name]
        return
    has_failure = any(result["outcome"] == "FAILED" for result in results_of(name, path))
    if status not in (0, NO_TESTS_SELECTED) and not has_failure:
        report.problems.append(f"pytest ended with status {status} in {name}:\n{excerpt(output)}")


def stop_on_signals(time_limit):
    """Raise Interrupted at the first signal, or once the time is up. Return a function that ends this."""
    numbers = (signal.SIGALRM, signal.SIGHUP, signal.SIGINT, signal.SIGTERM)

    def ignore_signals():
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)

    def interrupt(number, frame):
        ignore_signals()
        if number == signal.SIGALRM:
            raise Interrupted(f"the time limit of {time_limit} s was reached")
        raise Interrupted(f"stopped by {signal.Signals(number).name}")

    for number in numbers:
        # Under nohup, a closed terminal does not end the run.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)
    signal.alarm(time_limit)
    return ignore_signals


def parse_arguments():
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument(
        "--report-dir", metavar="DIR", type=Path, default=Path(), help="where to write (default: here)"
    )
    parser.add_argument(
        "--time-limit",
        metavar="SECONDS",
        type=int,
        default=TIME_LIMIT_SECONDS,
        help="fail after this long; 0 is no limit (default: %(default)s)",
    )
    parser.add_argument("-k", metavar="EXPRESSION", default="", help="run only these tests, as in pytest")
    arguments = parser.parse_args()
    if arguments.time_limit < 0:
        parser.error("--time-limit cannot be negative")
    return arguments


def main():
    arguments = parse_arguments()
    report = Report(arguments.report_dir / "gpu-report.txt")
    try:
        arguments.report_dir.mkdir(parents=True, exist_ok=True)
        report.save()
    except OSError as error:
        sys.exit(
            f"error: cannot write {report.path}: {error.strerror}\nhint: name a folder with --report-dir"
        )
    folder = Path(tempfile.mkdtemp(prefix="felloe-gpu-")).resolve()
    bench = Bench(folder, arguments.report_dir / "gpu-log.txt")
    try:
        ignore_signals = stop_on_signals(arguments.time_limit)
        try:
            check(bench, report, arguments.k)
        except (Stop, OSError) as error:
            report.problems.append(str(error))
        ignore_signals()
        report.is_complete = True
    except Interrupted as interruption:
        report.problems.append(str(interruption))
    finally:
        bench.close()
        report.save()
        passed = report.passed
        text = report.path.read_text(encoding="utf-8")
        # The terminal may be gone.
        with contextlib.suppress(OSError):
            print(f"\nwrote {report.path}, and gpu-log.txt beside it\n\n{text}", end="", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
