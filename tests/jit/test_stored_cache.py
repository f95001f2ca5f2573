"""A cache that felloe 0.1.0 wrote stays in use. stored/record.py says how it was made to fit any machine."""

import os
import platform
import shutil
import time
from pathlib import Path

import pytest

from felloe import jit
from felloe.jit.inputs import changed_after
from support.jit_project import wait_until

STORED = Path(__file__).parent / "stored"
SOURCE = "/proc/self/cwd/op.c"

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not os.path.exists("/usr/bin/gcc"),
    reason="the stored cache is for /usr/bin/gcc on x86-64",
)


@pytest.fixture
def twin(project):
    """Lays out the stored project and cache, and returns the header that 0.1.0 overlooked.

    It is a copy of the first header, so GCC passes over it under `#pragma once` and does not list it.
    """
    shutil.copytree(STORED / "project", project.folder / "project")
    project.env.chdir(project.folder / "project")
    project.env.setenv("CC", "/usr/bin/gcc")
    project.env.setenv("LDFLAGS", "-nostdlib -s")
    twin = Path(shutil.copy2("p/v.h", "q/w.h"))
    # The results must be newer than the sources, as they were when they were built.
    wait_until(lambda: not changed_after(twin.stat(), time.time_ns() - 10**8))
    shutil.copytree(STORED / "jit-v1", project.cache / "jit-v1", copy_function=shutil.copyfile)
    (project.cache / "jit-v1").chmod(0o700)
    return twin


def is_stored(library):
    return (STORED / "jit-v1/files" / Path(library).name).exists()


def test_a_result_is_taken_over_and_what_it_overlooked_counts_from_then_on(twin):
    [build] = jit.build(SOURCE)
    assert (build.compiled, build.linked) == ((), False)
    assert is_stored(build.library)
    assert jit.load_lib(SOURCE).answer() == 1

    twin.write_text(twin.read_text().replace("1", "3"))
    assert jit.load_lib(SOURCE).answer() == 3


def test_a_result_is_not_taken_over_if_what_it_overlooked_has_changed(twin):
    twin.write_text(twin.read_text().replace("1", "2"))
    [build] = jit.build(SOURCE)
    assert (len(build.compiled), build.linked) == (1, True)
    assert jit.load_lib(SOURCE).answer() == 2


def test_a_prebuilt_cache_loads(twin, project):
    project.env.setenv("FELLOE_JIT_PREBUILT", "1")
    [build] = jit.build(SOURCE)
    assert is_stored(build.library)
    assert jit.load_lib(SOURCE).answer() == 1
