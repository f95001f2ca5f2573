"""Whatever changes, the code that runs is the code that was asked for."""

import ctypes
import os
import shutil

import pytest

import felloe
from felloe import jit
from felloe.jit import build_environment, inputs
from felloe.jit.cache import recording
from support.commands import run
from support.jit_project import ANSWER, edit_unseen, python, wait_until
from support.rigs import require

ANGLE = ANSWER.replace('"value.h"', "<far.h>")


@pytest.mark.parametrize("real", ["g++", "clang++"])
def test_a_hit_runs_no_compiler_and_an_edit_is_seen(project, real):
    project.compiler(real=real)
    assert isinstance(jit.load_lib(project.source), ctypes.CDLL)
    assert project.compiled() == ["op.cpp"]
    assert project.answer_elsewhere() == 1
    assert project.runs() == []
    project.header.write_text("#define VALUE 22\n")
    assert project.answer() == 22
    project.source.write_text(ANSWER.replace("VALUE;", "VALUE + 1;"))
    assert project.answer() == 23
    assert sorted(os.listdir(project.source.parent)) == ["op.cpp", "value.h"]


def test_edits_that_keep_size_and_mtime_are_seen_and_going_back_is_a_hit(project):
    for value in (1, 2, 3):
        edit_unseen(project.header, f"#define VALUE {value}\n")
        assert project.answer() == value
    project.runs()
    for value in (1, 2, 3) * 30:
        edit_unseen(project.header, f"#define VALUE {value}\n")
        assert project.answer() == value
    assert project.runs() == []


def test_a_hit_imports_next_to_nothing_and_reads_no_input_again(project):
    project.source.write_text(
        "// cppimport\n/*<% cfg['libraries'] = ['m'] %>*/\n#include <stdio.h>\n" + ANSWER
    )
    project.answer_elsewhere()
    project.header.touch()
    spy = f"""
import ctypes, sys
before, opened = set(sys.modules), []
sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
import felloe.jit
{project.program()}
print(*sorted(set(sys.modules) - before))
print([path for path in opened if "jit-v1/loads" not in path and not path.endswith((".py", ".pyc"))])
"""
    wait_until(lambda: inputs.observe(str(project.header))[0])
    assert str(project.header) in python(spy).stdout
    _, imported, opened = python(spy).stdout.splitlines()
    assert opened == "[]"
    warm = {f"felloe.jit.{name}" for name in ("build_environment", "cache", "inputs", "loading", "request")}
    assert set(imported.split()) <= {"__future__", "_blake2", "felloe", "felloe.jit", *warm}
    assert project.compiled() == ["op.cpp"]


@pytest.mark.parametrize("how", ["-I", "-isystem", "CPATH", "CPLUS_INCLUDE_PATH", "relative"])
def test_headers_are_followed_wherever_they_are(project, how):
    project.source.write_text(ANGLE)
    header = project.write("a $b #é/far.h", "#define VALUE 4\n")
    flags = [how, str(header.parent)] if how[0] == "-" else ["-Ia $b #é"] if how == "relative" else []
    if how.isupper() and not flags:
        project.env.setenv(how, str(header.parent))
    assert project.answer(extra_compile_args=flags) == 4
    edit_unseen(header, "#define VALUE 5\n")
    assert project.answer(extra_compile_args=flags) == 5


def test_a_relative_flag_follows_the_working_folder(project):
    project.source.write_text(ANGLE)
    for value in (1, 2):
        project.env.chdir(project.write(f"{value}/inc/far.h", f"#define VALUE {value}\n").parents[1])
        assert project.answer(extra_compile_args=["-Iinc"]) == value


@pytest.mark.parametrize("existing", [None, "early/other.h", "early/sub/other.h"])
def test_a_new_header_that_hides_the_old_one_is_seen(project, existing):
    project.source.write_text(ANGLE.replace("far.h", "sub/far.h"))
    project.write("late/sub/far.h", "#define VALUE 1\n")
    if existing:
        project.write(existing, "")
    assert project.answer(include_dirs=["early", "late"]) == 1
    project.write("early/notes.txt", "")
    assert project.answer(include_dirs=["early", "late"]) == 1
    assert project.compiled() == ["op.cpp"]
    project.write("early/sub/far.h", "#define VALUE 2\n")
    assert project.answer(include_dirs=["early", "late"]) == 2


def test_a_new_header_beside_the_one_that_includes_it_is_seen(project):
    project.header.write_text('#include "deep/middle.h"\n')
    project.write("src/deep/middle.h", '#include "sub/far.h"\n')
    project.write("src/deep/sub/other.h", "")
    for value, folder in enumerate(["late", "src/deep"], 1):
        project.write(f"{folder}/sub/far.h", f"#define VALUE {value}\n")
        assert project.answer(include_dirs=["late"]) == value


@pytest.mark.parametrize("flags", [[], ["-include", "src/value.h"]])
def test_a_precompiled_header_of_someone_elses_hides_no_edit(project, flags):
    run(require("g++"), "-O2", "-fPIC", "-x", "c++-header", project.header)
    assert project.answer(extra_compile_args=flags) == 1
    project.header.write_text("#define VALUE 2\n")
    assert project.answer(extra_compile_args=flags) == 2


def test_a_header_that_was_only_tested_for_is_seen(project):
    project.header.write_text(
        '#if __has_include("tuning.h")\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n'
    )
    assert project.answer() == 1
    tuning = project.write("src/tuning.h", "")
    assert project.answer() == 2
    tuning.unlink()
    assert project.answer() == 1


@pytest.mark.parametrize("variable", ["CXXFLAGS", "CPPFLAGS"])
def test_flags_from_arguments_and_variables(project, variable):
    project.header.write_text("")
    for _ in range(2):
        project.runs()
        assert project.answer(extra_compile_args=["-DVALUE=2"]) == 2
        assert project.answer(extra_compile_args=["-DVALUE=3"]) == 3
        for value in (4, 5):
            project.env.setenv(variable, f"'-DVALUE=(0 + {value})'")
            assert project.answer() == value
        project.env.delenv(variable)
    assert project.runs() == []


def test_a_response_file_is_an_input(project):
    project.header.write_text("")
    for value in (1, 2):
        project.write("flags.txt", f"-DVALUE={value}")
        assert project.answer(extra_compile_args=["@flags.txt"]) == value


def test_another_compiler_recompiles_everything(project):
    project.header.write_text("")
    other = project.write("src/other.cpp", "int other;\n")
    for value in (1, 2):
        project.compiler(flags=f"-DVALUE={value}")
        assert project.answer(sources=[other]) == value
        assert project.compiled() == ["op.cpp", "other.cpp"]


def test_the_compiler_on_path_and_the_one_behind_a_wrapper_are_followed(project):
    project.header.write_text("#ifdef __clang__\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n")
    project.env.delenv("CXX")
    project.compiler("first/c++")
    project.compiler("second/c++", real="clang++")
    for value, folder in enumerate(["first", "second"], 1):
        project.env.setenv("PATH", str(project.folder / folder), prepend=":")
        assert project.answer() == value
    link = project.folder / "real"
    project.env.setenv(
        "CXX", str(project.write("wrapper", f'#!/bin/sh\nexec {link} "$@"\n', executable=True))
    )
    for value, real in enumerate(["g++", "clang++"], 1):
        link.unlink(missing_ok=True)
        link.symlink_to(require(real))
        assert project.answer() == value


def test_a_variable_that_a_wrapper_reads_is_an_input_and_is_not_stored(project):
    project.header.write_text("#ifndef VALUE\n#define VALUE 1\n#endif\n")
    project.compiler(flags="${SITE_FLAGS}")
    assert project.answer() == 1
    for value in (2, 3):
        project.env.setenv("SITE_FLAGS", f"-DVALUE={value} -Wno-hunter2")
        assert project.answer() == value
    assert "hunter2" not in str(jit.list_cache().builds)


def test_the_compiler_proper_is_part_of_the_compiler(project):
    project.header.write_text("")
    real = run(require("g++"), "-print-prog-name=cc1plus").stdout.strip()
    project.env.setenv("CXX", f"g++ -B{project.folder}/libexec/")
    for value in (1, 2):
        project.write("libexec/cc1plus", f'#!/bin/sh\nexec {real} "$@" -DVALUE={value}\n', executable=True)
        assert project.answer() == value


@pytest.mark.parametrize("through", ["flags", "wrapper"])
def test_the_processor_counts_only_with_march_native(project, through):
    def compiles_on(processor, **options):
        project.env.setattr(build_environment, "_processor", lambda: processor)
        project.answer(**options)
        return len(project.compiled())

    assert [compiles_on("old"), compiles_on("new")] == [1, 0]
    flags = ["-march=native"] if through == "flags" else []
    project.compiler(flags="" if flags else "-march=native")
    assert [compiles_on(name, extra_compile_args=flags) for name in ("old", "new", "old")] == [1, 1, 0]


def test_only_changed_files_are_recompiled(project):
    project.header.write_text("int part();\n#define VALUE part()\n")
    project.write("src/part.h", "#define PART 3\n")
    sources = [
        project.write("src/part.cpp", '#include "part.h"\nint part() { return PART; }\n'),
        project.write("src/more/part.cpp", "int more;\n"),
    ]
    options = {"sources": sources, "dependencies": ["src/part.h"]}
    assert project.answer(**options) == 3
    assert project.compiled() == ["op.cpp", "part.cpp", "part.cpp"]
    project.write("src/part.h", "#define PART 4\n")
    assert project.answer(**options) == 4
    assert project.compiled() == ["part.cpp"]
    assert project.answer(**options, extra_link_args=["-s"]) == 4
    assert project.compiled() == []


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_a_static_library_is_an_input(project, linker):
    require(f"ld.{linker}")
    project.header.write_text('extern "C" int part();\n#define VALUE part()\n')
    for value, folder in [(1, "late lib"), (2, "late lib"), (3, "early")]:
        source = project.write(f"{folder}/part.c", f"int part(void) {{ return {value}; }}\n")
        run("gcc", "-c", "part.c", cwd=source.parent)
        run("ar", "rcs", "libpart.a", "part.o", cwd=source.parent)
        options = {"library_dirs": ["early", "late lib"], "extra_link_args": [f"-fuse-ld={linker}"]}
        assert project.answer(libraries=["part"], **options) == value
    assert project.compiled() == ["op.cpp"]


def test_an_embedded_file_counts_if_it_is_listed(project):
    project.header.write_text('asm(".data; blob: .incbin \\"blob.bin\\"; .text");\n')
    project.header.write_text(
        project.header.read_text()
        + 'extern "C" __attribute__((visibility("hidden"))) char blob;\n#define VALUE blob\n'
    )
    for value in (1, 2):
        project.write("blob.bin", bytes([value]))
        assert project.answer(dependencies=["blob.bin"]) == value


@pytest.mark.parametrize("mode", [ctypes.RTLD_LOCAL, ctypes.RTLD_GLOBAL])
def test_a_reload_calls_its_own_functions(project, mode):
    program = ""
    for value in (1, 2):
        code = f"__attribute__((noipa)) int inner() {{ return {value}; }}\n#define VALUE inner()\n"
        program += f"open('src/value.h', 'w').write({code!r})\n{project.program(mode=mode)}\n"
    assert python(program).stdout.split() == ["1", "2"]


def test_a_reload_does_not_share_the_statics_of_inline_functions(project):
    for value in (1, 2):
        project.header.write_text(
            f"inline int& kept() {{ static int n = {value}; return n; }}\n#define VALUE kept()\n"
        )
        assert project.answer() == value


@pytest.mark.parametrize("edited", ["value.h", "op.cpp"])
def test_an_edit_during_the_compile_is_seen(project, edited):
    path = project.source.with_name(edited)
    before = path.read_text()
    project.write("edit", before.replace("1", "2").replace("VALUE;", "2;"))
    project.compiler(after=f"if mkdir once 2>/dev/null; then cp -p edit {path}; fi")
    assert project.answer() == 2
    assert project.answer_elsewhere() == 2
    path.write_text(before)
    assert project.answer() == 1


def test_an_edit_during_the_compile_is_seen_where_the_files_clock_is_behind(project):
    project.env.setattr(recording, "changed_after", lambda status, moment: False)
    project.compiler(after="if mkdir once 2>/dev/null; then echo '#define VALUE 2' > src/value.h; fi")
    assert project.answer() == 2


def test_an_edit_undone_during_the_compile_leaves_nothing_behind(project):
    project.compiler(
        before="[ -e once ] || echo '#define VALUE 2' > src/value.h",
        after="if mkdir once 2>/dev/null; then echo '#define VALUE 1' > src/value.h; fi",
    )
    assert project.answer() == 1


def test_a_link_switched_during_the_compile_is_seen(project):
    project.source.write_text(ANGLE)
    for value in (1, 2):
        project.write(f"v{value}/far.h", f"#define VALUE {value}\n")
    os.symlink("v1", "current")
    project.compiler(after="if mkdir once 2>/dev/null; then ln -sfn v2 current; fi")
    assert project.answer(include_dirs=["current"]) == 2


def test_a_file_that_never_stops_changing_is_reported(project):
    project.compiler(after="echo >> src/value.h")
    with pytest.raises(felloe.Error, match=r"never from steady inputs: .*value\.h changed"):
        project.answer()


def test_a_signature_is_not_trusted_while_the_clock_could_hide_an_edit(project):
    status = project.header.stat()
    project.env.setattr(inputs.time, "time_ns", lambda: status.st_ctime_ns + 1000)
    signature, digest = inputs.observe(str(project.header))
    assert signature is None
    assert digest == inputs.digest_of(project.header.read_bytes())


def test_a_copied_cache_still_hits(project):
    project.answer()
    shutil.copytree(project.cache, "copy")
    shutil.rmtree(project.cache)
    project.env.setenv("FELLOE_CACHE_DIR", "copy")
    project.runs()
    assert project.answer_elsewhere() == 1
    assert project.runs() == []


def test_another_release_of_felloe_compiles_nothing(project):
    project.answer()
    project.runs()
    project.env.setattr(felloe, "__version__", "99")
    assert project.answer() == 1
    assert project.runs() == []
