"""Small SDKs that find their files in the ways that real ones do, and wheels that use them."""

import sys

from support import sdks
from support.commands import felloe, run
from support.native import library
from support.wheels import assert_valid, make_wheel, unpack

INIT = "import ctypes, os\nanswer = ctypes.CDLL(os.path.dirname(__file__) + '/ext.so').ext\n"
HELPERS = """#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static char *text(const char *form, ...) {
    char *result; va_list rest; va_start(rest, form); vasprintf(&result, form, rest); return result;
}
static int number_in(const char *path) {
    int number = -1; FILE *file = fopen(path, "r");
    if (file) fscanf(file, "%d", &number);
    return number;
}
static const char *setting(const char *name, const char *usual) { return getenv(name) ?: usual; }
static char *unscrambled(const char *scrambled) {
    char *result = strdup(scrambled);
    for (char *at = result; *at; at++) *at -= 1;
    return result;
}
"""
LOCATING = """static char *here(void) {
    Dl_info self; dladdr((void *)here, &self);
    char *folder = strdup(self.dli_fname); *strrchr(folder, '/') = 0; return folder;
}
"""
OPENING = """static int plugin_at(const char *path) {
    void *handle = dlopen(path, RTLD_NOW);
    return handle ? ((int (*)(void))dlsym(handle, "plugin"))() : -1;
}
static int plugins_in(const char *folder) {
    int sum = 0; DIR *listing = opendir(folder);
    for (struct dirent *item; listing && (item = readdir(listing));)
        if (strstr(item->d_name, ".so")) sum += plugin_at(text("%s/%s", folder, item->d_name));
    return sum;
}
"""


def hidden(text):
    """A C expression for a text that no search of the binary can find."""
    escapes = "".join(f"\\{byte + 1:03o}" for byte in str(text).encode())
    return f'unscrambled("{escapes}")'


def acme(lib, body, name="libacme.so.1", **options):
    """A library whose function `acme` has this body. It imports dlopen and dladdr only if that uses them."""
    source = HELPERS + (LOCATING if "here()" in body else "") + (OPENING if "plugin" in body else "")
    options.setdefault("rpath", "$ORIGIN")
    options["flags"] = ["-w", *options.get("flags", ())]
    return library(lib / name, source=f"{source}int acme(void) {{ {body} }}", **options)


def plugin(path, value=42, **options):
    return library(path, source=f"int plugin(void) {{ return {value}; }}", **options)


def wheel_using(folder, needed, name="demo", **options):
    """A wheel whose `answer()` returns what `acme` does."""
    source = "int acme(void); int ext(void) { return acme(); }"
    options.setdefault("rpath", needed.parent)
    module = library(folder / name / "ext.so", source=source, needs=[needed], soname=False, **options)
    return make_wheel(folder, {f"{name}/__init__.py": INIT, f"{name}/ext.so": module}, name=name)


def bundle(wheel, *flags, status=0, out="out", **options):
    """Run the command, and return what it says of the wheel, or its whole answer if it fails."""
    answer = felloe(
        "bundle", wheel, "-w", wheel.parent / out, "--json", *flags, status=status, **options
    ).json
    if status:
        assert not list(wheel.parent.glob(f"{out}/*"))
        return answer
    assert_valid(answer["wheels"][0]["path"])
    return answer["wheels"][0]


def watched(wheel, *flags, expected=42, name="demo", **options):
    code = f"answer = {name}.answer(); assert answer == {expected}, answer"
    return bundle(wheel, "--import", name, "--run", code, *flags, **options)


def added(result):
    paths = (change["path"] for change in result["changes"] if change["action"] == "added")
    return sorted(path for path in paths if ".dist-info/" not in path)


def warnings(result):
    return [(each["code"], each["message"]) for each in result["findings"] if each["severity"] != "note"]


def python_in(site, code, before=(), **options):
    return run(*before, sys.executable, "-S", "-c", code, cwd=site, **options).stdout.strip()


def answer_of(result, folder, **options):
    """Unpack a result, and return what it answers."""
    site = unpack(result["path"], folder / "site")
    return int(python_in(site, "import demo; print(demo.answer())", **options))


def table(path, number=42):
    return sdks.write(path, str(number))
