"""Inputs that a compiler's or linker's list does not show: files looked for in vain, or passed over."""

import ctypes
import itertools
import os
import random
import shutil
from pathlib import Path

import pytest

from felloe import jit
from support.commands import run
from support.rigs import require

RETURNS_V = "int answer(void) { return V; }\n"
RETURNS_G = "int g(void);\nint answer(void) { return g(); }\n"


@pytest.fixture
def project(project):
    """The project in C, which compiles fastest."""
    project.env.setenv("CC", str(project.compiler("bin/cc", real="gcc")))
    project.source = project.write("src/op.c", "")
    return project


def archive(project, name, value, letters="rcs"):
    source = project.write(f"{name}.c", f"int g(void) {{ return {value}; }}\n")
    run("gcc", "-fPIC", "-c", source, "-o", f"{source}.o")
    Path(name).unlink(missing_ok=True)
    run("ar", letters, name, f"{name}.c.o")


def assert_follows(project, change, **options):
    """The answer is 1, and a hit, until `change` makes it 2."""
    assert project.answer(**options) == 1
    project.runs()
    assert (project.answer(**options), project.runs()) == (1, [])
    change()
    assert project.answer(**options) == 2


@pytest.mark.parametrize(
    "flags",
    [
        "-Wp,-Ia -Wp,-Ib",
        "-Xpreprocessor -Ia -Xpreprocessor -Ib",
        "--include-directory a --include-directory b",
        "-iprefix ./ -iwithprefixbefore a -iwithprefixbefore b",
        "--sysroot=. -I=/a -I=/b",
        "-specs=my.specs",
    ],
)
def test_a_hiding_header_is_seen_however_its_folder_was_named(project, flags):
    project.source.write_text("#include <v.h>\n" + RETURNS_V)
    project.write("my.specs", "*cpp:\n+ -Ia -Ib\n")
    project.write("b/v.h", "#define V 1\n")
    assert_follows(project, lambda: project.write("a/v.h", "#define V 2\n"), extra_compile_args=flags.split())


@pytest.mark.parametrize(
    ("text", "flags", "new"),
    [
        ('#include "../inc/v.h"', [], "inc/v.h"),
        ("", ["-include", "v.h", "-Iy/inc"], "v.h"),
        ('#if __has_include("../up/new.h")\n#define V 2\n#endif', [], "up/new.h"),
        ('#if __has_include("FOLDER/far/new.h")\n#define V 2\n#endif', [], "far/new.h"),
        ('#define NAME "new.h"\n#if __has_include(NAME)\n#define V 2\n#endif', [], "src/new.h"),
        ("#if __has_include(NAME)\n#define V 2\n#endif", ["-DNAME=<a/new.h>"], "y/src/a/new.h"),
        (
            "#define HAS(x) __has_include(x)\n#define HAS2(y) HAS(y)\n#if HAS2(<new.h>)\n#define V 2\n#endif",
            [],
            "y/src/new.h",
        ),
    ],
)
def test_a_name_that_was_looked_for_is_seen_however_it_was_spelled(project, text, flags, new):
    project.write("y/inc/v.h", "#define V 1\n")
    project.write("y/src/other.h", "")
    text = text.replace("FOLDER", str(project.folder))
    project.source.write_text(f"{text}\n#ifndef V\n#define V 1\n#endif\n{RETURNS_V}")
    options = {"include_dirs": ["y/src"], "extra_compile_args": flags}
    assert_follows(project, lambda: project.write(new, "#define V 2\n"), **options)


@pytest.mark.parametrize("second", ['"q/v.h"', "SECOND"])
def test_a_header_that_pragma_once_passed_over_is_an_input(project, second):
    first = project.write("src/p/v.h", "#pragma once\n#undef V\n#define V 1\n")
    twin = project.write("src/q/v.h", "")
    shutil.copy2(first, twin)
    project.source.write_text(f'#define SECOND "q/v.h"\n#include "p/v.h"\n#include {second}\n{RETURNS_V}')
    assert_follows(project, lambda: twin.write_text(first.read_text().replace("1", "2")))


def test_a_link_among_the_system_folders_is_followed(project):
    for value in (1, 2):
        project.write(f"{value}/v.h", f"#define V {value}\n")
    link = project.folder / "a longer name"
    link.symlink_to("1")
    project.source.write_text("#include <v.h>\n" + RETURNS_V)
    options = {"extra_compile_args": ["-isystem", str(link)]}
    assert_follows(project, lambda: run("ln", "-sfn", "2", link), **options)


def test_a_link_that_comes_to_lead_somewhere_is_seen(project):
    project.write("late/v.h", "#define V 1\n")
    os.symlink("../generated/v.h", "src/v.h")
    project.source.write_text('#include "v.h"\n' + RETURNS_V)
    assert_follows(project, lambda: project.write("generated/v.h", "#define V 2\n"), include_dirs=["late"])


def test_an_embedded_file_is_an_input(project):
    project.source.write_text(
        'asm(".data; blob: .incbin \\"blob.bin\\"; .text");\n'
        'extern __attribute__((visibility("hidden"))) char blob;\n#define V blob\n' + RETURNS_V
    )
    project.write("blob.bin", b"\1")
    assert_follows(project, lambda: project.write("blob.bin", b"\2"))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("#define S(x) #x\n#if __has_include(S(new.h))\n#define V 2\n#else\n#define V 1\n#endif", "computes"),
        (
            '#define E(f) asm(".ifdef never; .incbin \\"" f "\\"; .endif");\nE("x")\n#define V 1',
            "dependencies",
        ),
    ],
)
def test_where_an_input_cannot_be_known_every_call_compiles_and_says_why(project, text, reason):
    project.source.write_text(f"{text}\n{RETURNS_V}")
    assert project.answer() == 1
    [build] = jit.build(project.source)
    assert build.compiled == (project.source,)
    project.write("src/new.h", "")
    assert project.answer() == (2 if reason == "computes" else 1)
    project.source.write_text(f"{text}\n{RETURNS_V}int more;")
    assert any(reason in line for line in jit.build(project.source)[0].why)


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
@pytest.mark.parametrize(
    "flags",
    ["-La -Lb -Wl,--whole-archive,-lpart,--no-whole-archive", "-Wl,@flags", "-La -Lb script.ld"],
)
def test_a_hiding_library_is_seen_however_it_was_named(project, linker, flags):
    require(f"ld.{linker}")
    project.source.write_text(RETURNS_G)
    project.write("flags", "--library-path=a --library-path b --library=part")
    project.write("script.ld", "INPUT(-lpart)")
    archive(project, "b/libpart.a", 1)
    options = {"extra_link_args": [f"-fuse-ld={linker}", *flags.split()]}
    assert_follows(project, lambda: archive(project, "a/libpart.a", 2), **options)


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_the_members_of_a_thin_archive_are_inputs(project, linker):
    require(f"ld.{linker}")
    project.source.write_text(RETURNS_G)
    archive(project, "lib/libpart.a", 1, "rcsTD")
    options = {"library_dirs": ["lib"], "libraries": ["part"], "extra_link_args": [f"-fuse-ld={linker}"]}
    assert_follows(project, lambda: archive(project, "lib/libpart.a", 2, "rcsTD"), **options)


def test_a_shared_library_that_is_replaced_in_place_is_linked_again(project):
    def install(value):
        code, name = f"int g(void) {{ return {value}; }}", f"libgeneration.so.{value}"
        shutil.copy(project.shared_library(f"lib/{name}", code, f"-Wl,-soname,{name}"), "lib/libpart.so")

    project.source.write_text(RETURNS_G)
    install(1)
    assert_follows(project, lambda: install(2), library_dirs=["lib"], libraries=["part"])
    assert project.compiled() == []


def test_an_assembler_in_a_folder_of_the_flags_is_an_input(project):
    def install(value):
        project.write("tools/as", f'#!/bin/sh\nexec as --defsym V={value} "$@"\n', executable=True)

    project.source.write_text(
        'asm(".data; v: .byte V; .text");\nextern __attribute__((visibility("hidden"))) char v;\n'
        "int answer(void) { return v; }\n"
    )
    install(1)
    assert_follows(project, lambda: install(2), extra_compile_args=["-Btools/"])


HEADER_PLACES = [
    f"{folder}/{name}" for folder in ("src", "i1", "i2", "i1/deep") for name in ("a.h", "sub/b.h", "maybe.h")
]
INCLUDE_SPELLINGS = ["-I{}", "-Wp,-I{}", "--include-directory={}", "-isystem{}", "-idirafter{}"]
LIBRARY_SPELLINGS = ["-Ll1 -Ll2 -Llast -lpart", "-Wl,-Ll2,-Ll1,-Llast,-lpart", "-Ll1 -Llast -l:libpart.a"]
SEEDED = """#include "a.h"
#include <sub/b.h>
#include "../i2/../last/c.h"
#if __has_include("maybe.h")
#include "maybe.h"
#else
#define MAYBE 0
#endif
int g(void);
int answer(void) { return (((A * 64 + B) * 64 + C) * 64 + MAYBE) * 64 + g() + FLAG; }
"""


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 12))])
def test_after_any_one_change_the_cache_gives_what_a_clean_build_gives(project, seed):
    chance, values = random.Random(seed), itertools.cycle(range(1, 64))
    options = {}

    def write_header(place):
        project.write(place, f"#pragma once\n#define {Path(place).stem.upper()} {next(values)}\n")

    def respell():
        folders = [*chance.sample(["i1", "i2", "i1/deep"], 3)]
        words = [chance.choice(INCLUDE_SPELLINGS).format(folder) for folder in folders]
        options["extra_compile_args"] = [*words, "-idirafter", "src", "-idirafter", "last", "@flags"]
        options["extra_link_args"] = chance.choice(LIBRARY_SPELLINGS).split()

    def remove_something():
        present = [
            place for place in (*HEADER_PLACES, "l1/libpart.a", "l2/libpart.a") if os.path.exists(place)
        ]
        if present:
            os.unlink(chance.choice(present))

    changes = [
        *[lambda: write_header(chance.choice(HEADER_PLACES))] * 3,
        lambda: write_header(chance.choice(["last/a.h", "last/sub/b.h", "last/c.h"])),
        lambda: archive(
            project,
            chance.choice(["l1", "l2", "last"]) + "/libpart.a",
            next(values),
            chance.choice(["rcs", "rcsT"]),
        ),
        lambda: project.write("flags", f"-DFLAG={next(values)}"),
        remove_something,
        respell,
    ]
    project.source.write_text(SEEDED)
    for place in ("last/a.h", "last/sub/b.h", "last/c.h", "i2/unused.h"):
        write_header(place)
    archive(project, "last/libpart.a", 0)
    project.write("flags", "-DFLAG=0")
    respell()
    answers = set()
    for step in range(30):
        clean = f"./clean{step}.so"
        words = *options["extra_compile_args"], project.source, *options["extra_link_args"]
        run("gcc", "-shared", "-fPIC", *words, "-o", project.folder / clean)
        answer = project.answer(**options)
        assert answer == ctypes.CDLL(project.folder / clean).answer(), f"seed {seed}, step {step}"
        answers.add(answer)
        chance.choice(changes)()
    assert len(answers) > 8
