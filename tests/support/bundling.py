"""Bundling in this process, and running the result once the SDK is gone."""

import json
import shutil

import felloe
from support.wheels import assert_valid, members, unpack


def bundled(wheel, *, remove=(), **options):
    """Bundle, delete the folders in `remove`, and return the result and the folder that it is unpacked in."""
    result = felloe.bundle_wheel(wheel, felloe.BundleOptions(wheel_dir=wheel.parent / "out", **options))
    assert_valid(result.path)
    for folder in remove:
        shutil.rmtree(folder)
    shutil.rmtree(wheel.parent / "site", ignore_errors=True)
    return result, unpack(result.path, wheel.parent / "site")


def added(result):
    """The files that were added outside .dist-info."""
    paths = (change.path for change in result.changes if change.action == "added")
    return sorted(path for path in paths if ".dist-info/" not in path)


def reported(result, code):
    return [finding for finding in result.findings if finding.code == code]


def warnings(result):
    return [(finding.code, finding.message) for finding in result.findings if finding.severity != "note"]


def components(result):
    text = next(data for name, data in members(result.path).items() if "/sboms/" in name)
    return {component["name"]: component for component in json.loads(text)["components"]}


def licences(result):
    files = members(result.path).items()
    return {name.partition("/licenses/")[2]: data.decode() for name, data in files if "/licenses/" in name}


def opening(function, name_code, symbol="plugin"):
    """C source whose `function` builds a name in `name`, opens it, and returns what `symbol` there does.

    `here` is the library's own folder.
    """
    return f"""
#define _GNU_SOURCE
    #include <dlfcn.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    int {function}(void) {{
        char name[4096], here[4096]; Dl_info self;
        dladdr((void *){function}, &self);
        strcpy(here, self.dli_fname); *strrchr(here, '/') = 0;
        {name_code};
        void *handle = dlopen(name, RTLD_NOW);
        return handle ? ((int (*)(void))dlsym(handle, "{symbol}"))() : -1;
    }}"""


def install_as_wheel(root, name, version, files, licence="terms"):
    """Record `files`, which lie below `root`, as an installed wheel."""
    info = root / f"{name}-{version}.dist-info"
    (info / "licenses").mkdir(parents=True)
    if licence:
        (info / "licenses/LICENSE").write_text(licence)
    listed = [*files, *info.glob("licenses/*")]
    (info / "RECORD").write_text("".join(f"{path.relative_to(root)},,\n" for path in listed))


def install_as_conda(root, name, version, files, licence="terms"):
    """Record `files`, which lie below `root`, as a conda package whose licence is in the package cache."""
    cached = root.parent / "pkgs" / f"{name}-{version}-0"
    (cached / "info/licenses").mkdir(parents=True)
    if licence:
        (cached / "info/licenses/LICENSE").write_text(licence)
    record = {"name": name, "version": version, "build": "0", "extracted_package_dir": str(cached)}
    record["files"] = [str(path.relative_to(root)) for path in files]
    (root / "conda-meta").mkdir(exist_ok=True)
    (root / f"conda-meta/{cached.name}.json").write_text(json.dumps(record))
