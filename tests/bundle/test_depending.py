"""`--require-sdk` and `--provided-by`. The real loader runs the results beside stand-ins for other wheels."""

import json
import sys

import pytest

from support.commands import felloe, run
from support.native import dynamic, library, opener_source
from support.sdks import wheel_needing, write
from support.wheels import bundle, findings, make_wheel, members, names, unpack

CALL = "import ctypes, demo; print(ctypes.CDLL(demo.__path__[0] + '/ext.so').ext())"
CU13 = "nvidia/cu13/lib"


def requirements(wheel):
    metadata = next(data for name, data in members(wheel).items() if name.endswith("/METADATA")).decode()
    return [line.removeprefix("Requires-Dist: ") for line in metadata.splitlines() if "Requires-Dist" in line]


def copies(wheel):
    return [name.rpartition("/")[2] for name in names(wheel) if ".libs/" in name]


def sibling(folder, name, place, *libraries, **options):
    return make_wheel(folder, {f"{place}/{path.name}": path for path in libraries}, name=name, **options)


def python(code, roots, **env):
    env["PYTHONPATH"] = ":".join(map(str, roots))
    return run(sys.executable, "-S", "-W", "error", "-c", code, env=env).stdout.strip()


def layouts(folder, *wheels):
    """The import paths of the wheels under one root, and of each under its own."""
    together = {unpack(wheel, folder / "together") for wheel in wheels}
    return list(together), [unpack(wheel, folder / f"apart{at}") for at, wheel in enumerate(wheels)]


def mapped_at_import(roots, **env):
    lines = python("import demo; print(open('/proc/self/maps').read())", roots, **env).splitlines()
    return {line.rpartition("/")[2] for line in lines if any(str(root) in line for root in roots)}


@pytest.fixture(scope="module")
def cuda(tmp_path_factory):
    """Libraries with NVIDIA's names, in a folder that bundling does not search."""
    folder = tmp_path_factory.mktemp("cuda")
    sonames = [
        "libcudart.so.13",
        "libcudart.so.12",
        "libcublasLt.so.13",
        "libcurand.so.10",
        "libcudart.so.11.0",
    ]
    built = {name: library(folder / name, value=10) for name in sonames}
    built["libcublas.so.13"] = library(
        folder / "libcublas.so.13", needs=[built["libcublasLt.so.13"]], runpath="$ORIGIN"
    )
    return built


def require_sdk(tmp_path, *needs, flags=(), status=0, **options):
    # A named SDK hides whatever copy this machine has.
    empty = write(tmp_path / "empty-sdk/lib/readme").parents[1]
    wheel = wheel_needing(tmp_path, *needs, **options)
    return bundle(wheel, "--require-sdk", "--sdk", f"cuda={empty}", *flags, status=status)


def test_require_sdk_adds_requirements_and_a_search_path(tmp_path, cuda):
    outcome = require_sdk(tmp_path, cuda["libcublas.so.13"], cuda["libcudart.so.13"], flags=["--json"])
    report = json.loads(outcome.stdout)["wheels"][0]
    result = next(tmp_path.rglob("demo-*manylinux*.whl"))
    assert requirements(result) == ["nvidia-cublas<14,>=13", "nvidia-cuda-runtime<14,>=13"]
    assert copies(result) == [] and report["findings"] == []
    assert any(
        "nvidia-cublas holds nvidia/cu13/lib/libcublas.so.13" in each for each in report["assumptions"]
    )
    blas = sibling(tmp_path, "nvidia_cublas", CU13, cuda["libcublas.so.13"], cuda["libcublasLt.so.13"])
    runtime = sibling(tmp_path, "nvidia_cuda_runtime", CU13, cuda["libcudart.so.13"])
    together, apart = layouts(tmp_path, result, blas, runtime)
    assert python(CALL, together) == python(CALL, apart) == "22"
    assert mapped_at_import(together) == set()
    again = bundle(result, "--require-sdk", into=tmp_path / "again").wheel
    assert members(again) == members(result)


@pytest.mark.parametrize(
    ("other", "requires", "added", "folder"),
    [
        ("libcudart.so.13", [], "nvidia-curand<11,>=10.4", CU13),
        ("libcudart.so.12", [], "nvidia-curand-cu12<10.4,>=10.3", "nvidia/curand/lib"),
        (None, ["cuda-toolkit[nvrtc]==12.*"], "nvidia-curand-cu12<10.4,>=10.3", "nvidia/curand/lib"),
        (None, ["nvidia-curand"], "nvidia-curand", CU13),
    ],
)
def test_a_name_that_two_releases_share(tmp_path, cuda, other, requires, added, folder):
    needs = [cuda[name] for name in ("libcurand.so.10", other) if name]
    result = require_sdk(tmp_path, *needs, requires=requires).wheel
    assert added in requirements(result)
    assert f"$ORIGIN/../{folder}" in dynamic(unpack(result, tmp_path / "site") / "demo/ext.so")["RPATH"][0]


def test_a_release_that_nothing_shows_is_an_error(tmp_path, cuda):
    outcome = require_sdk(tmp_path, cuda["libcurand.so.10"], status=2)
    assert "nvidia-curand and nvidia-curand-cu12 each hold a libcurand.so.10" in outcome.stderr


@pytest.mark.parametrize(
    ("file_name", "requires", "expected"),
    [
        ("libcurand.so.10.3.9.90", [], "nvidia-curand-cu12<10.4,>=10.3"),
        ("libcudart.so.13.2.51", [], "nvidia-cuda-runtime<14,>=13.2"),
        ("libcudart.so.13.2.51", ["torch"], "nvidia-cuda-runtime<14,>=13"),
    ],
)
def test_the_copy_that_was_linked_to_gives_the_release_and_the_oldest_version(
    tmp_path, file_name, requires, expected
):
    soname = ".".join(file_name.split(".")[:3])
    real = library(tmp_path / "sdk" / file_name, soname=soname)
    real.with_name(soname).symlink_to(file_name)
    flags = ["--add-path", real.parent]
    assert requirements(require_sdk(tmp_path, real, requires=requires, flags=flags).wheel) == [
        *requires,
        expected,
    ]


STATED = [
    'nvidia-cublas>=13; sys_platform == "linux"',
    "cuda-toolkit[cublas]==13.*",
    'cuda-toolkit[cusolver]==13.*; python_version >= "3"',
    "NVIDIA_cublas~=13.1",
    "nvidia-cublas>13.1.0rc1",
    "nvidia-cublas>13.0.post1,<13.2.dev0",
]


@pytest.mark.parametrize("stated", STATED)
def test_a_requirement_that_is_there_is_respected(tmp_path, cuda, stated):
    needed = cuda["libcublas.so.13"]
    assert requirements(require_sdk(tmp_path, needed, requires=[stated]).wheel) == [stated]
    blas = sibling(tmp_path, "nvidia_cublas", CU13, needed, cuda["libcublasLt.so.13"], version="13.1.1.3")
    outcome = bundle(wheel_needing(tmp_path, needed, requires=[stated]), "--provided-by", blas)
    assert requirements(outcome.wheel) == [stated] and copies(outcome.wheel) == []


PARTIAL = [
    ['nvidia-cublas>=13; extra == "test"'],
    ['nvidia-cublas; python_version < "3.10"'],
    ['nvidia-cublas; python_full_version != "3.12.0"'],
    ['nvidia-cublas; python_full_version >= "3.12.1"'],
    ['nvidia-cublas; python_full_version != "3.12.4"'],
    ['nvidia-cublas; platform_release >= "1"'],
    ['nvidia-cublas; implementation_name == "pypy"'],
    ["cuda-toolkit[cudart]==13.*", 'cuda-toolkit[cublas]==13.*; extra == "blas"'],
    ["meta"],
]


@pytest.mark.parametrize("stated", PARTIAL)
@pytest.mark.parametrize("way", ["--require-sdk", "--provided-by"])
def test_a_requirement_counts_only_if_every_plain_install_gets_it(tmp_path, cuda, stated, way):
    needed = cuda["libcublas.so.13"]
    blas = sibling(
        tmp_path / "deps", "nvidia_cublas", CU13, needed, cuda["libcublasLt.so.13"], version="13.1"
    )
    meta = make_wheel(blas.parent, {}, name="meta", requires=['nvidia-cublas; python_version > "3.9"'])
    wheel = wheel_needing(tmp_path, needed, requires=stated)
    flags = [way, blas.parent] if way == "--provided-by" else [way]
    result = bundle(wheel, *flags).wheel
    *kept, added = requirements(result)
    assert kept == stated and added.startswith("nvidia-cublas") and ";" not in added
    assert "requirement-missing" not in felloe("verify", result, "--with", blas, "--with", meta).stdout

    left = bundle(wheel, *flags, "--ignore", "requirement-missing", into=tmp_path / "left").wheel
    if stated != ["meta"]:
        assert requirements(left) == stated
        assert ("error", "requirement-missing") in [each[:2] for each in findings(left, status=1)]


@pytest.mark.parametrize("condition", [">= '3.11.1'", "== '3.11.4'", "!= '3.11.4'", "~= '3.11.40'"])
def test_verify_reads_a_marker_on_the_patch_release_alike_with_the_other_wheel(tmp_path, cuda, condition):
    needed = cuda["libcublas.so.13"]
    blas = sibling(tmp_path, "nvidia_cublas", CU13, needed, cuda["libcublasLt.so.13"], version="13.1")
    wheel = wheel_needing(
        tmp_path,
        needed,
        rpath=f"$ORIGIN/../{CU13}",
        requires=[f"nvidia-cublas; python_full_version {condition}"],
        tag="cp311-cp311-linux_x86_64",
    )
    for others in ([], ["--with", blas]):
        report = felloe("verify", wheel, *others, status=1).stdout
        assert "requirement-missing" in report and "library-missing" not in report


@pytest.mark.parametrize("marker", ['extra == "test"', 'python_version < "3.10"'])
def test_verify_holds_a_given_wheel_to_the_same_rule(tmp_path, marker):
    x = library(tmp_path / "libx.so.1")
    other = sibling(tmp_path, "other", "other", x)
    wheel = wheel_needing(tmp_path, x, rpath="$ORIGIN/../other", requires=[f"other; {marker}"])
    assert "only with an extra, or not on every" in felloe("verify", wheel, "--with", other, status=1).stdout
    result = bundle(wheel, "--provided-by", f"{other}>=1").wheel
    assert requirements(result) == [f"other>=1; {marker}", "other>=1"]


@pytest.mark.parametrize(
    ("tag", "python", "stated"),
    [
        (
            "py3-none",
            "",
            [
                'nvidia-cublas==13.0.*; python_version < "3.12"',
                'nvidia-cublas==13.1.*; python_version >= "3.12"',
            ],
        ),
        ("py3-none", ">=3.10.2", ['nvidia-cublas; python_full_version > "3.10.1"']),
        ("cp311-abi3", "", ['nvidia-cublas; python_version >= "3.11" and implementation_name == "cpython"']),
    ],
)
def test_markers_that_leave_out_no_python_of_the_wheel_are_enough(tmp_path, cuda, tag, python, stated):
    lines = ["Metadata-Version: 2.1", "Name: demo", "Version: 1.0", f"Requires-Python: {python}"]
    metadata = "\n".join([*lines, *(f"Requires-Dist: {each}" for each in stated), ""])
    files = {
        "demo/ext.so": library(tmp_path / "ext.so", needs=[cuda["libcublas.so.13"]]),
        "METADATA": metadata,
    }
    result = bundle(make_wheel(tmp_path, files, tag=f"{tag}-linux_x86_64"), "--require-sdk").wheel
    assert requirements(result) == stated
    assert "requirement-missing" not in [each[1] for each in findings(result)]


def test_a_requirement_for_another_release(tmp_path, cuda):
    needed = cuda["libcublas.so.13"]
    outcome = require_sdk(tmp_path, needed, requires=["nvidia-cublas<13"], status=2)
    assert "requires nvidia-cublas<13, and its libraries need >=13,<14" in outcome.stderr
    result = require_sdk(tmp_path, needed, requires=["cuda-toolkit[cublas]==12.*"]).wheel
    assert requirements(result)[1:] == ["nvidia-cublas<14,>=13"]


def test_what_a_copied_library_needs_is_required_too(tmp_path, cuda):
    helper = library(tmp_path / "lib/libhelper.so.1", needs=[cuda["libcudart.so.13"]])
    result = require_sdk(tmp_path, helper, flags=["--add-path", helper.parent]).wheel
    assert len(copies(result)) == 1
    runtime = sibling(tmp_path, "nvidia_cuda_runtime", CU13, cuda["libcudart.so.13"])
    assert [python(CALL, roots) for roots in layouts(tmp_path, result, runtime)] == ["12", "12"]


def test_an_included_library_is_required_and_can_be_opened_by_name(tmp_path, cuda):
    init = "import ctypes\nvalue = ctypes.CDLL('libcudart.so.13').cudart()\n"
    files = {"demo/__init__.py": init, "demo/ext.so": library(tmp_path / "ext.so")}
    wheel = make_wheel(tmp_path, files, requires=["nvidia-cuda-nvrtc"])
    result = bundle(wheel, "--require-sdk", "--include", "libcudart.so*").wheel
    assert requirements(result)[1].startswith("nvidia-cuda-runtime<14") and copies(result) == []
    runtime = sibling(tmp_path, "nvidia_cuda_runtime", CU13, cuda["libcudart.so.13"])
    for roots in layouts(tmp_path, result, runtime):
        assert python("import demo; print(demo.value)", roots) == "10"


def test_require_sdk_says_what_it_could_not_do(tmp_path, cuda):
    old = cuda["libcudart.so.11.0"]
    outcome = require_sdk(tmp_path, old, flags=["--add-path", old.parent])
    assert "warning[sdk-wheel-unknown]" in outcome.stderr and copies(outcome.wheel) == [old.name]
    assert "--require-sdk had nothing to do" in require_sdk(tmp_path).stderr
    assert "pass one of them" in require_sdk(tmp_path, flags=["--tree"], status=2).stderr


def test_a_users_profile_can_list_wheels(tmp_path):
    profile = write(
        tmp_path / "acme.toml",
        'name = "acme"\n[[wheels]]\nproject = "acme-runtime"\nrelease = "2"\nversions = ">=2,<3"\n'
        'opens = ["libacme_jit.so.*"]\nlinux."acme/lib" = ["libacme.so.2", "libacme_jit.so.*"]\n',
    )
    jit = library(tmp_path / "libacme_jit.so.2.5", value=30)
    acme = library(tmp_path / "libacme.so.2", source=opener_source("acme", jit.name))
    result = bundle(wheel_needing(tmp_path, acme), "--sdk", profile, "--require-sdk").wheel
    assert requirements(result) == ["acme-runtime<3,>=2"]
    vendors = sibling(tmp_path, "acme_runtime", "acme/lib", acme, jit)
    assert [python(CALL, roots) for roots in layouts(tmp_path, result, vendors)] == ["31", "31"]


@pytest.fixture
def deps(tmp_path):
    """A folder in which `a` needs `b`, beside wheels that must not be used. Gives the folder and liba."""
    folder = tmp_path / "deps"
    folder.mkdir()
    b = library(tmp_path / "libb.so.1", value=10)
    a = library(tmp_path / "liba.so.1", needs=[b], runpath="$ORIGIN/../b")
    sibling(folder, "a", "a", a, version="1.0", requires=["b"])
    sibling(folder, "a", "a", a, version="2.0", requires=["b"])
    sibling(folder, "b", "b", b)
    make_wheel(folder, {}, name="meta", requires=['a==1.0; extra == "blas"'])
    unrelated = sibling(folder, "unrelated", "unrelated", library(tmp_path / "libunrelated.so.1"))
    damaged = bytearray(unrelated.read_bytes())
    damaged[damaged.index(b"libunrelated.so.1") + 200] ^= 0xFF
    unrelated.write_bytes(damaged)
    return folder, a


def test_a_folder_gives_the_providers_that_are_needed_and_no_other_is_read(tmp_path, deps):
    folder, a = deps
    wheel = wheel_needing(tmp_path, a)
    for value in (folder, folder / "*.whl"):
        outcome = bundle(wheel, "--provided-by", value)
        assert requirements(outcome.wheel) == ["a==2.0"] and "warning" not in outcome.stderr
    providers = [next(folder.glob(name)) for name in ("a-2*", "b-*")]
    assert [python(CALL, roots) for roots in layouts(tmp_path, outcome.wheel, *providers)] == ["12", "12"]
    assert "libunrelated" in bundle(wheel, "--provided-by", next(folder.glob("unrelated*")), status=2).stderr


@pytest.mark.parametrize(("stated", "expected"), [("meta[blas]", []), ("meta", ["a==2.0"]), ("a<2", [])])
def test_a_meta_package_in_the_folder_is_followed(tmp_path, deps, stated, expected):
    result = bundle(wheel_needing(tmp_path, deps[1], requires=[stated]), "--provided-by", deps[0]).wheel
    assert requirements(result) == [stated, *expected]


def test_an_environment_as_the_provider(tmp_path, deps):
    folder, a = deps
    site = tmp_path / "env/lib/python3.11/site-packages"
    for name in ("a-1*", "b-*"):
        unpack(next(folder.glob(name)), site)
    wheel = wheel_needing(tmp_path, a)
    unpack(wheel, site)
    for value in (tmp_path / "env", site, write(tmp_path / "env/bin/python3")):
        result = bundle(wheel, "--provided-by", value).wheel
        assert requirements(result) == ["a==1.0"] and copies(result) == []
    assert python(CALL, [unpack(result, site)]) == "12"


def test_two_projects_that_hold_one_library(tmp_path, deps):
    folder, a = deps
    sibling(folder, "rival", "rival", a)
    outcome = bundle(wheel_needing(tmp_path, a), "--provided-by", folder, status=2)
    assert "a and rival each hold a liba.so.1" in outcome.stderr
    result = bundle(wheel_needing(tmp_path, a, requires=["rival"]), "--provided-by", folder).wheel
    assert requirements(result) == ["rival", "b==1.0"]


def test_a_value_that_gives_no_provider(tmp_path, deps):
    wheel = wheel_needing(tmp_path)
    (tmp_path / "empty").mkdir()
    for value in (tmp_path / "empty", "nvidia-cublas", tmp_path / "none*.whl"):
        assert (
            "there is no wheel and no installed package"
            in bundle(wheel, "--provided-by", value, status=2).stderr
        )
    assert "warning[pattern-unused]" in bundle(wheel, "--provided-by", deps[0]).stderr


def test_a_glob_that_the_shell_expanded(tmp_path, deps):
    folder, a = deps
    wheel, out = wheel_needing(tmp_path, a), ["-w", tmp_path / "out"]
    expanded = ["--provided-by", next(folder.glob("a-1*")), next(folder.glob("b-*"))]
    for words in ([wheel, *expanded], [*expanded, wheel], [*expanded, "-v", wheel]):
        assert "the shell seems to have expanded a glob" in felloe("bundle", *out, *words, status=2).stderr
    assert not (tmp_path / "out").exists()
    # In one folder they may well be inputs.
    assert (
        "the 2 wheels after it are inputs"
        in felloe("bundle", *out, *expanded, next(folder.glob("meta*"))).stderr
    )
    assert "are inputs" not in felloe("bundle", *out, *expanded).stderr


def test_start_up_loads_only_what_a_search_path_cannot(tmp_path):
    parts = ["graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled"]
    plain = library(tmp_path / "libpart.so", value=5)
    files = {f"nvidia/cudnn/lib/libcudnn_{part}.so.9": plain for part in parts}
    files["nvidia/cudnn/lib/libcudnn_graph.so.9"] = library(tmp_path / "libcudnn_graph.so.9", value=5)
    source = opener_source("cudnn", "libcudnn_graph.so.9")
    cudnn = library(tmp_path / "libcudnn.so.9", source=source, runpath="$ORIGIN")
    provider = make_wheel(tmp_path, {**files, f"nvidia/cudnn/lib/{cudnn.name}": cudnn}, name="cudnn")
    result = bundle(wheel_needing(tmp_path, cudnn), "--provided-by", provider).wheel
    together, apart = layouts(tmp_path, result, provider)
    assert (mapped_at_import(together), mapped_at_import(apart)) == (set(), {"libcudnn.so.9"})
    assert python(CALL, together) == python(CALL, apart) == "6"


@pytest.mark.parametrize("way", ["--provided-by", "--require-sdk"])
@pytest.mark.parametrize("shadowed", ["libcublas.so.13", "libcublasLt.so.13"])
def test_the_hosts_library_does_not_shadow_the_providers(tmp_path, cuda, shadowed, way):
    host = library(tmp_path / "host" / shadowed, value=1000).parent
    blas = sibling(tmp_path, "nvidia_cublas", CU13, cuda["libcublas.so.13"], cuda["libcublasLt.so.13"])
    ext = library(tmp_path / "ext.so", needs=[cuda["libcublas.so.13"]], runpath=f"$ORIGIN/../{CU13}")
    wheel = make_wheel(tmp_path, {"demo/__init__.py": "", "demo/ext.so": ext})
    flags = [way, blas] if way == "--provided-by" else [way]
    for roots in layouts(tmp_path, bundle(wheel, *flags).wheel, blas):
        assert python(CALL, roots, LD_LIBRARY_PATH=host) == "12"
    together, _ = layouts(tmp_path / "overridable", bundle(wheel, *flags, "--runpath").wheel, blas)
    assert int(python(CALL, together, LD_LIBRARY_PATH=host)) > 1000


@pytest.mark.parametrize(
    ("stated", "supplier"),
    [
        ("nvidia-cuda-runtime", "nvidia-cuda-runtime"),
        ('cuda-toolkit[cudart]; extra == "gpu"', "cuda-toolkit"),
        ("torch==2.14.1", "torch"),
        ("nvidia-ml-py", None),
        ("nvidia-cuda-runtime-cu12", None),
    ],
)
def test_copying_what_a_requirement_supplies_draws_a_warning(tmp_path, cuda, stated, supplier):
    needed = cuda["libcudart.so.13"]
    stderr = bundle(wheel_needing(tmp_path, needed, requires=[stated]), "--add-path", needed.parent).stderr
    assert ("copied-from-requirement" in stderr) == bool(supplier)
    if supplier:
        assert f"its requirement {supplier} supplies" in stderr and "pass --require-sdk" in stderr


def test_copying_from_a_required_wheel_draws_a_warning(tmp_path):
    x = library(tmp_path / "libx.so.1")
    source = sibling(tmp_path, "some_sdk", "sdk", x)
    stderr = bundle(wheel_needing(tmp_path, x, requires=["some-sdk"]), "--add-path", source).stderr
    assert "pass --provided-by with some-sdk's wheel" in stderr


def test_a_libshm_that_is_not_torchs_is_bundled(tmp_path):
    shm = library(tmp_path / "lib/libshm.so", value=7)
    wheel = wheel_needing(tmp_path, shm)
    assert "libshm.so" in bundle(wheel, status=2).stderr
    result = bundle(wheel, "--add-path", shm.parent).wheel
    assert len(copies(result)) == 1 and copies(result) != ["libshm.so"]
    assert python(CALL, [unpack(result, tmp_path / "site")]) == "8"
    felloe("verify", "--strict", result)

    torchs = library(tmp_path / "torch/libshm.so", needs=[library(tmp_path / "torch/libc10.so")])
    wheel = wheel_needing(tmp_path, torchs, requires=["torch"])
    assert copies(bundle(wheel, "--add-path", torchs.parent).wheel) == copies(bundle(wheel).wheel) == []
