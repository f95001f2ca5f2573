"""Many builders, killed builders, damaged entries and caches that cannot be written."""

import errno
import fcntl
import os
import shutil
import signal
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

import felloe
from felloe import jit
from felloe.jit import loading
from felloe.jobs import job_count
from support.commands import run
from support.jit_project import wait_until, without_privilege
from support.rigs import require


def answers(processes):
    outcomes = [process.communicate() for process in processes]
    assert [errors for _, errors in outcomes] == [""] * len(outcomes)
    return [int(output) for output, _ in outcomes]


def test_many_processes_compile_once(project):
    project.compiler(before="sleep 0.5")
    assert answers([project.start() for _ in range(8)]) == [1] * 8
    assert project.compiled() == ["op.cpp"]


def test_many_threads_compile_once(project):
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda _: project.answer(), range(6))) == [1] * 6
    assert project.compiled() == ["op.cpp"]


@pytest.mark.parametrize("flock", ["lambda *_: None", "lambda *_: open('/no/such/lock')"])
def test_the_cache_is_right_where_locks_do_nothing(project, flock):
    program = project.program
    project.program = lambda: f"import fcntl; fcntl.flock = {flock}\n{program()}"
    project.compiler(before="mktemp -p . in.XXXXXX; until [ $(ls in.* | wc -l) -ge 4 ]; do sleep 0.02; done")
    assert answers([project.start() for _ in range(4)]) == [1] * 4
    assert project.compiled() == ["op.cpp"] * 4
    assert project.answer() == 1
    assert project.runs() == []


def test_a_file_system_without_flock(project):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "not implemented")

    project.env.setattr(fcntl, "flock", refuse)
    assert project.answer() == 1


def test_timeout_bounds_the_wait_and_a_killed_builder_blocks_nobody(project):
    started, go = project.stalling_compiler()
    builder = project.start()
    try:
        wait_until(started.exists)
        with pytest.raises(TimeoutError, match=rf"timeout of 0\.2 s .* process {builder.pid} ") as caught:
            project.answer(timeout=0.2)
        assert isinstance(caught.value, felloe.Error)
        # Its compiler lives on.
        builder.kill()
        builder.wait()
        assert project.cached("files/*") == []
        assert project.answer(timeout=0) == 1
        assert project.cached("work/*") == []
    finally:
        go.touch()
        builder.communicate()


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_an_interrupt_stops_the_compilers_and_leaves_nothing(project, jobs):
    project.env.setenv("MAX_JOBS", jobs)
    project.compiler(
        before="[ -e go ] || { sleep 600 & echo $! > pid.tmp.$$; mv pid.tmp.$$ sleeper.$$; wait; }"
    )
    other = str(project.write("src/other.cpp", "int other;\n"))
    builder = project.start(sources=[other])
    wait_until(lambda: len(list(project.folder.glob("sleeper.*"))) == int(jobs))
    builder.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in builder.communicate()[1]
    sleepers = [file.read_text().strip() for file in project.folder.glob("sleeper.*")]
    wait_until(lambda: not any(map(is_running, sleepers)))
    assert project.cached("work/*") + project.cached("files/*") == []
    project.write("go", "")
    assert project.answer(sources=[other]) == 1


def is_running(pid):
    try:
        return b"sleep" in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False


@pytest.mark.parametrize("pattern", ["files/*.so", "files/*", "loads/*/*", "*/*/*"])
@pytest.mark.parametrize("damage", ["truncate", "overwrite", "remove"])
def test_a_damaged_entry_is_rebuilt(project, pattern, damage):
    jit.build(project.source)
    assert project.cached(pattern)
    for path in project.cached(pattern):
        data = path.read_bytes()
        half = len(data) // 2
        path.write_bytes(data[:half] + (b"\xff" * (len(data) - half) if damage == "overwrite" else b""))
        if damage == "remove":
            path.unlink()
    assert project.answer_elsewhere() == 1


def test_an_entry_pruned_just_before_it_is_opened_is_rebuilt(project):
    jit.build(project.source)
    original, pruned = loading._open, []

    def prune_first(*arguments):
        if len(pruned) < 2:
            pruned.append(jit.prune_cache(max_size=0))
        return original(*arguments)

    project.env.setattr(loading, "_open", prune_first)
    assert project.answer() == 1
    assert all(pruned)


@pytest.mark.parametrize("removal", ["prune", "delete"])
def test_the_cache_may_be_emptied_under_a_builder(project, removal):
    other = str(project.write("src/other.cpp", "int other;\n"))
    started, go = project.stalling_compiler()
    started.mkdir()
    project.answer(sources=[other])
    started.rmdir()
    project.header.write_text("#define VALUE 2\n")
    builder = project.start(sources=[other])
    wait_until(started.exists)
    if removal == "prune":
        assert jit.prune_cache(max_size=0) > 0
    else:
        shutil.rmtree(project.cache)
    go.touch()
    assert answers([builder]) == [2]


def test_pruning_again_and_again_does_not_starve_a_builder(project):
    project.env.setenv("MAX_JOBS", "1")
    project.compiler(before=f"{sys.executable} -m felloe jit prune --max-size 0 >> pruned")
    assert project.answer(sources=[project.write("src/other.cpp", "int other;\n")]) == 1
    assert Path("pruned").read_text().count("freed") == 2
    assert project.compiled() == ["op.cpp", "other.cpp"]


def test_a_prune_does_not_take_another_prune_for_a_builder(project):
    project.answer()
    with ExitStack() as stack:
        for path in project.cached("locks/*"):
            fcntl.flock(stack.enter_context(path.open("rb")), fcntl.LOCK_SH)
        jit.prune_cache(max_size=0)
    assert jit.list_cache().size == 0


def test_an_unloadable_entry_is_linked_once_more_and_then_reported(project):
    project.header.write_text("int nowhere();\n#define VALUE nowhere()\n")
    for _ in range(2):
        with pytest.raises(felloe.Error, match="undefined symbol: _Z7nowherev") as caught:
            project.answer()
        assert "sources" in caught.value.hint
        assert len([line for line in project.runs() if "-shared" in line]) == 1


def test_a_newer_libstdcxx_than_the_loaded_one_is_explained(project):
    project.header.write_text('extern "C" int part();\n#define VALUE part()\n')
    for folder, version in (("new", "GLIBCXX_3.4.99"), ("old", "GLIBCXX_3.4.1")):
        script = project.write(f"{folder}/map", f"{version} {{ global: part; }};")
        flags = f"-Wl,--version-script={script}", "-Wl,-soname,libruntime.so"
        project.shared_library(f"{folder}/libruntime.so", "int part(void) { return 1; }", *flags)
    program = f"import ctypes; ctypes.CDLL('{project.folder}/old/libruntime.so')\n"
    program += project.program(libraries=["runtime"], library_dirs=["new"])
    hint = run(sys.executable, "-c", program, status=1).stderr.splitlines()[-1]
    assert all(part in hint for part in ("gcc version", "GLIBCXX_3.4.99", "old/libruntime.so"))


def test_a_read_only_cache_serves_hits_and_explains_misses(project):
    project.answer()
    project.header.touch()
    run("chmod", "-R", "a-w", project.cache, project.source.parent)
    try:
        command = without_privilege(sys.executable, "-c", project.program())
        assert run(*command).stdout == "1\n"
        # Another release has no record of the whole call, and finds each step.
        upgraded = f"import felloe; felloe.__version__ = '99'\n{project.program()}"
        assert run(*command[:-1], upgraded).stdout == "1\n"
        errors = run(*command, env={"CXXFLAGS": "-O1"}, status=1).stderr
        assert "cannot be written: Permission denied\nhint: set FELLOE_CACHE_DIR" in errors
    finally:
        run("chmod", "-R", "u+w", project.folder)


def test_a_cache_that_cannot_be_made_names_the_setting(project):
    project.env.setenv("FELLOE_CACHE_DIR", str(project.header / "cache"))
    with pytest.raises(felloe.Error, match="Not a directory\nhint: set FELLOE_CACHE_DIR"):
        project.answer()


@pytest.mark.parametrize("limit", [100, 6000])
def test_a_full_disk_leaves_nothing_behind(project, limit):
    project.env.setenv("CXX", require("g++"))
    full = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))\n"
    errors = run(sys.executable, "-B", "-c", full + project.program(), status=1).stderr
    assert "hint: set FELLOE_CACHE_DIR" in errors
    assert project.cached("work/*") + project.cached("files/*.so") + project.cached("**/*.partial") == []
    assert project.answer() == 1


def test_the_default_cache_is_private_and_versioned(project):
    project.env.delenv("FELLOE_CACHE_DIR")
    project.env.delenv("XDG_CACHE_HOME", raising=False)
    project.env.setenv("HOME", str(project.folder / "home"))
    [build] = jit.build(project.source)
    root = project.folder / "home/.cache/felloe/jit-v1"
    assert build.library.is_relative_to(root)
    assert stat.S_IMODE(root.stat().st_mode) == 0o700
    project.env.setenv("XDG_CACHE_HOME", str(project.folder / "xdg"))
    assert jit.list_cache().folder == project.folder / "xdg/felloe/jit-v1"


def test_a_cache_that_others_control_is_refused(project):
    project.answer()
    root = project.cache / "jit-v1"
    root.chmod(0o777)
    with pytest.raises(felloe.Error, match="can be written by every user"):
        project.answer()
    root.chmod(0o755)
    if os.geteuid() == 0:
        os.chown(root, 4242, -1)
    else:
        project.env.setattr(os, "geteuid", lambda: 4242)
    with pytest.raises(felloe.Error, match="belongs to another user"):
        project.answer()
    project.env.setenv("FELLOE_JIT_PREBUILT", "1")
    assert project.answer() == 1


def test_a_prebuilt_cache_needs_no_compiler_and_is_still_never_stale(project):
    project.source.write_text("#include <far.h>\n" + project.source.read_text())
    project.write("sdk/far.h", "")
    jit.build(project.source, include_dirs=["sdk"])
    shutil.rmtree("bin")
    shutil.rmtree("sdk")
    project.env.delenv("CXX")
    project.env.setenv("PATH", "/no/compiler/here")
    with pytest.raises(felloe.Error, match=r"(?s)no C\+\+ compiler was found.*FELLOE_JIT_PREBUILT"):
        project.answer(include_dirs=["sdk"])
    project.env.setenv("FELLOE_JIT_PREBUILT", "1")
    assert project.answer_elsewhere(include_dirs=["sdk"]) == 1
    with pytest.raises(felloe.Error, match=r"no build of .* include_dirs changed from"):
        project.answer()
    project.header.write_text("#define VALUE 2\n")
    with pytest.raises(felloe.Error, match=r"no build of .*value\.h changed"):
        project.answer(include_dirs=["sdk"])


def test_a_prebuilt_cache_gives_the_closest_build(project):
    project.header.write_text("#ifndef VALUE\n#define VALUE 1\n#endif\n")
    assert project.answer() == 1
    project.env.setenv("CXXFLAGS", "-DVALUE=2")
    assert project.answer() == 2
    project.env.delenv("CXXFLAGS")
    project.env.setenv("FELLOE_JIT_PREBUILT", "1")
    assert project.answer() == 1


def test_a_cache_that_cannot_be_read_says_so(project):
    project.answer()
    (project.cache / "jit-v1").chmod(0)
    command = without_privilege(sys.executable, "-c", project.program())
    errors = run(*command, env={"FELLOE_JIT_PREBUILT": "1"}, status=1).stderr
    (project.cache / "jit-v1").chmod(0o700)
    assert "chmod -R a+rX" in errors


@pytest.mark.parametrize("jobs", [1, 2])
def test_files_compile_in_parallel_up_to_max_jobs(project, jobs):
    project.env.setenv("MAX_JOBS", str(jobs))
    sources = [project.write(f"src/{name}.cpp", f"int {name};\n") for name in "abc"]
    os.mkdir("running")
    project.compiler(
        before=f"touch running/$$; ls running | wc -l >> n; until grep -q {jobs} n; do sleep .02; done",
        after="rm running/$$",
    )
    assert project.answer(sources=sources) == 1
    assert max(map(int, Path("n").read_text().split())) == jobs


def test_jobs_are_capped_by_memory(project):
    project.env.setenv("MAX_JOBS", "64")
    project.write("proc/meminfo", f"MemTotal: {99 << 20} kB\nMemAvailable: {16 << 20} kB\n")
    assert job_count(2 << 30, project.folder) == 8
    project.write("proc/self/cgroup", "0::/job/task\n")
    project.write("sys/fs/cgroup/job/task/memory.max", "max\n")
    project.write("sys/fs/cgroup/job/memory.max", f"{8 << 30}\n")
    project.write("sys/fs/cgroup/job/memory.stat", f"anon {2 << 30}\nfile {5 << 30}\n")
    assert job_count(2 << 30, project.folder) == 3
    assert job_count(50 << 30, project.folder) == 1


def test_a_killed_compiler_is_explained(project):
    project.compiler(before="kill -9 $$")
    with pytest.raises(jit.CompileError, match=r"(?s)signal 9.*memory; set MAX_JOBS"):
        project.answer()
