"""The manual's commands and configurations, as they are printed."""

import os
import re
import runpy

import msgspec
import pytest

from felloe.backend.project.config import Config, Override
from felloe.backend.project.switches import BUILT_IN, FOR_EXTENSIONS
from support.backends import CMAKE, RELEASE, overlay_environment, tiny_project
from support.commands import run
from support.manual import assert_shown, blocks, examples, read_page
from support.rigs import require


def test_every_setting_and_switch_is_in_the_reference():
    text = read_page("reference/backend")
    keys = [field.encode_name for table in (Config, Override) for field in msgspec.structs.fields(table)]
    assert [name for name in (*keys, *BUILT_IN, *FOR_EXTENSIONS) if not re.search(f"`{name}[`=]", text)] == []


@pytest.mark.full
@pytest.mark.parametrize("page", ["guides/backend", "guides/extension"])
def test_the_first_three_commands(tmp_path, page):
    ((commands, shown),) = examples(page)
    executable = overlay_environment(tmp_path / "venv")
    env = {
        "PATH": f"{executable.parent}:{os.environ['PATH']}",
        "FELLOE_CACHE_DIR": tmp_path,
        "PIP_NO_INDEX": 1,
    }
    # The page shows what a terminal would, with the hints that go to stderr.
    script = f'exec 2>&1\npip() {{ python -m pip "$@"; }}\n{commands}'
    outcome = run(require("bash", "g++"), "-ec", script, cwd=tmp_path, env=env)
    assert outcome.stdout.endswith(f"{shown[-1]}\n")
    assert_shown(shown, outcome.stdout)


def test_thirty_lines_replace_a_vendors_script(tmp_path):
    (configuration,) = blocks("guides/migration/backend-setup-py", "toml")
    assert len(configuration.splitlines()) <= 30
    project = tiny_project(tmp_path / "project")
    series = RELEASE.rpartition(".")[0]
    project.write("pyproject.toml", configuration.replace("2.10", series).replace('"/opt/', '"../opt/'))
    (tmp_path / "opt/tops/lib").mkdir(parents=True)
    project.write("torch_gcu/__init__.py", "")
    project.write("torch_gcu/gcu/__init__.py", "")
    project.write(".version", "3.7.1\n")
    project.write("requirements.txt", "numpy\n")
    project.write("codegen/op.in", 'extern "C" const char* op() { return "made for torch VERSION"; }\n')
    project.write(
        "generate_code.sh",
        'sed "s/VERSION/$2/" codegen/op.in >"$3/RegisterGCU.cpp"\n: >"$3/GCUNativeFunctions.h"\n',
    )
    project.write("CMakeLists.txt", CMAKE + 'file(WRITE "${CMAKE_BINARY_DIR}/opt/tops/include/tops.h" "")\n')
    project.write(
        "core.cpp",
        """
        #include <tops.h>
        #include "GCUNativeFunctions.h"
        enum { OFF, ON };
        #ifdef USE_KINETO_GCU
        #error
        #endif
        static_assert(USE_C10D_ECCL && RUNTIME_1_5_1_1016 == ON);
        extern "C" long answer() { return 1; }
        """,
    )
    commit = project.commit()
    built = project.wheel(env={"USE_CI": "1", "USE_KINETO_GCU": "OFF", "USE_COVERAGE": "1"})
    assert built.metadata["Version"] == f"{RELEASE}+3.7.1.20240309"
    assert built.metadata["Summary"].endswith(f"CommitID=({commit[:7]})")
    assert built.metadata.get_all("Requires-Dist") == [f"torch=={RELEASE}", "numpy"]
    assert f"made for torch {RELEASE}".encode() in built.members["torch_gcu/lib/libtiny.so"]
    assert runpy.run_path(built.unpack() / "torch_gcu/version.py")["gcu"] == "3.7.1"
    assert len(list(tmp_path.glob("cmake_build/*-linux-Release-coverage/coverage/gcno.tar"))) == 1
