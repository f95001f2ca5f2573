"""`felloe jit` when it is stopped, cannot write, or runs twice at once."""

import resource
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from felloe import jit
from support.commands import felloe, run
from support.environments import interrupt_at
from support.jit_project import without_privilege
from support.rigs import require

BUILD = ("jit", "build", "src/op.cpp")
EMPTY = ("jit", "prune", "--max-size", "0")
SIGNALS = pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])


def stop(event, count, sent, words):
    outcome = interrupt_at(event, count, sent, *words)
    assert "Traceback" not in outcome.stderr


# A build publishes six things: what it learnt of the compiler, two files with their records, and the whole.
@SIGNALS
@pytest.mark.parametrize("count", range(1, 7))
def test_a_build_stopped_before_any_rename_is_finished_by_the_next(project, sent, count):
    stop("os.rename", count, sent, BUILD)
    assert jit.list_cache().builds == ()
    if sent == signal.SIGINT:
        assert project.cached("work/*") + project.cached("**/*.partial") == []
    assert project.answer(timeout=0) == 1
    assert project.cached("work/*") == []


@SIGNALS
@pytest.mark.parametrize("count", [2, 4, 6])
def test_a_prune_that_is_stopped_leaves_a_cache_that_works(project, sent, count):
    jit.build(project.source)
    stop("os.remove", count, sent, EMPTY)
    assert all(build.library.is_file() for build in jit.list_cache().builds)
    assert project.answer() == 1
    jit.prune_cache(max_size=0)
    assert project.cached("files/*") + project.cached("*/*/*") == []


def test_two_builds_compile_once_and_two_prunes_free_each_byte_once(project):
    project.compiler(before="sleep 0.5")
    with ThreadPoolExecutor() as pool:
        builds = list(pool.map(lambda _: felloe(*BUILD, "--json").json["builds"], range(2)))
        assert builds[0][0]["library"] == builds[1][0]["library"]
        assert project.compiled() == ["op.cpp"]
        for number in range(300):
            project.write(f"cache/jit-v1/files/orphan-{number:016x}.o", "x")
        size = jit.list_cache().size
        assert sum(pool.map(lambda _: jit.prune_cache(max_size=0), range(2))) == size
    assert jit.list_cache().size == 0


def test_a_read_only_cache_is_reported_and_stays_whole(project):
    jit.build(project.source)
    before = jit.list_cache().size
    run("chmod", "-R", "a-w", project.cache)
    command = without_privilege(sys.executable, "-m", "felloe")
    try:
        assert run(*command, *BUILD).stdout.startswith("cached ")
        assert "hint: set FELLOE_CACHE_DIR" in run(*command, *BUILD, "--force", status=2).stderr
        assert "hint: prune as the user who owns" in run(*command, *EMPTY, status=2).stderr
    finally:
        run("chmod", "-R", "u+w", project.cache)
    assert jit.list_cache().size == before


def test_a_full_disk_fails_a_build_and_not_a_prune(project):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    project.env.setenv("CXX", require("g++"))
    project.env.setenv("PYTHONDONTWRITEBYTECODE", "1")
    jit.build(project.source)
    project.header.write_text("#define VALUE 2\n")
    assert "on a disk with room" in felloe(*BUILD, status=2, preexec_fn=no_room).stderr
    assert felloe(*EMPTY, "--json", preexec_fn=no_room).json["size"] == 0
    assert project.answer() == 2


def test_a_files_name_is_only_text_in_the_terminal(project):
    source = project.write("[bold]\x1b[2J/op.cpp", "int x;\n")
    for outcome in (felloe("jit", "build", source), felloe("jit", "list", "--why")):
        assert "/[bold]\\x1b[2J/op.cpp" in outcome.stdout
        assert "\x1b" not in outcome.stdout + outcome.stderr
