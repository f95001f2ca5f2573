"""Which of torch's ABIs a wheel uses, and whether its requirement on torch is true of that."""

import json
import sys
import zipfile

import pytest
from packaging.version import Version

import felloe as api
from felloe.pytorch.stable_abi import BUILT_IN, is_cxx_interface, parse_headers, read_stable_functions
from support.backends import TORCH
from support.commands import felloe, run
from support.native import library
from support.rigs import published_wheel
from support.torch_abi import ADD, GONE, STABLE, needing, stand_in_torch
from support.verifying import verified
from support.wheels import install

SHIM = "torch/include/torch/csrc/stable/c/shim.h"
LOW, WIDE = ("error", "torch-floor-low"), ("warning", "torch-range-wide")


def about_torch(*wheels, **options):
    return [each for each in verified(*wheels, **options) if each.code.startswith("torch-")]


@pytest.mark.parametrize(
    ("symbols", "requires", "expected"),
    [
        (STABLE, ["torch>=2.14"], []),
        (STABLE, ["torch>=2.14.0a0"], []),
        (STABLE, ["torch>=2.10"], [LOW]),
        (STABLE, ["Torch"], [LOW]),
        (STABLE, ["torch>2.13.0"], [LOW]),
        (STABLE, ["torch>=2.10", "torch>=2.14"], []),
        (STABLE, ["torch>=2.14; python_version>='3.12'", "torch>=2.12; python_version<'3.12'"], [LOW]),
        (STABLE, ["torch>=2.14", "torch>=2.1; extra=='old'"], []),
        (STABLE[:1], ["torch>=2.6"], [("warning", "torch-floor-low")]),
        ((ADD, *STABLE), ["torch>=2.14"], [WIDE]),
        ((ADD,), ["torch"], [WIDE]),
        ((ADD,), ["torch>=2.13,<2.15"], [WIDE]),
        ((ADD,), ["torch~=2.14"], [WIDE]),
        ((ADD,), ["torch~=2.14.0"], []),
        ((ADD,), ["torch==2.14.1"], []),
    ],
)
def test_the_range_is_held_against_the_symbols(tmp_path, symbols, requires, expected):
    found = about_torch(needing(tmp_path, *symbols, requires=requires))
    assert [(each.severity, each.code) for each in found] == expected


def test_a_given_torchs_headers_outrank_the_table_and_each_is_named(tmp_path):
    wheel = needing(tmp_path, "torch_has_storage", "torch_from_the_future", requires=["torch>=2.13"])
    (found,) = about_torch(wheel)
    assert "built-in table" in found.message and found.details == ("torch_has_storage  (new in 2.14)",)
    assert any(
        "torch_from_the_future" in each.details for each in verified(wheel) if each.code == "not-checked"
    )

    header = "#if TORCH_FEATURE_VERSION >= TORCH_VERSION_2_30_0\nint torch_from_the_future();\n#endif\n"
    header += "#if TORCH_FEATURE_VERSION >= TORCH_VERSION_2_14_0\nint torch_has_storage();\n#endif\n"
    symbols = ("torch_has_storage", "torch_from_the_future")
    torch = stand_in_torch(tmp_path / "deps", "2.30.0", symbols=symbols, files={SHIM: header})
    (found,) = about_torch(wheel, with_=[torch])
    assert "needs 2.30 or later, by the headers of torch 2.30.0:" in found.message
    said = felloe("inspect", wheel, "--for-torch", torch).stdout
    assert "Torch ABI: stable, from torch 2.30 on, by the headers of torch 2.30.0\n" in said


def test_a_projects_own_functions_are_not_torchs(tmp_path):
    own = library(tmp_path / "libown.so", source="int torch_scatter_sum, _ZN3ops3runEN2at6TensorE;")
    symbols = ("torch_call_dispatcher", "torch_scatter_sum", "_ZN3ops3runEN2at6TensorE")
    used = api.inspect_path(needing(tmp_path, *symbols, files={"ops/libown.so": own})).torch_abi
    assert (used.abi, used.oldest_torch, used.undated) == ("stable", "2.10", ())


def test_inspect_names_what_ties_a_wheel(tmp_path):
    said = felloe("inspect", needing(tmp_path, ADD, *STABLE)).stdout
    assert "Torch ABI: C++, which ties it" in said and "  needs at::_ops::add_Tensor::call(" in said


@pytest.mark.parametrize(
    ("symbol", "is_torchs"),
    [
        ("_ZNK2at10TensorBase5sizesEv", True),
        ("_ZTVN5torch8autograd12AutogradMetaE", True),
        ("_ZN8pybind116detail11type_casterIN2at6TensorEvE4loadENS_6handleEb", True),
        ("?torchCheckFail@detail@c10@@YAXPEBD0I0@Z", True),
        ("THPVariableClass", True),
        ("_ZN5torch6stable6TensorD1Ev", False),
        ("_ZNSt6vectorIiSaIiEE2atEm", False),
        ("_ZN3fmt2atEv", False),
    ],
)
def test_the_cxx_interface_is_told_by_its_namespaces(symbol, is_torchs):
    assert is_cxx_interface(symbol) == is_torchs


def test_guards_nest_and_end():
    header = """
        int aoti_torch_old(); // torch_in_a_comment()
        #if TORCH_FEATURE_VERSION >= TORCH_VERSION_2_11_0
        #ifdef USE_CUDA
        int torch_inner();
        #endif
        int torch_outer();
        #else
        int torch_fallback();
        #endif
    """
    found = {name: str(release) for name, release in parse_headers([header]).items()}
    assert found == {
        "aoti_torch_old": "2.9",
        "torch_inner": "2.11",
        "torch_outer": "2.11",
        "torch_fallback": "2.9",
    }


def test_the_table_agrees_with_the_installed_torchs_headers_and_exports():
    stated = read_stable_functions(TORCH.root, TORCH.version).from_headers
    guarded = {name: release for name, release in stated.items() if release > Version("2.9")}
    # Its releases disagree with each other about two of these.
    guarded = {name: release for name, release in guarded.items() if "_mps_" not in name}
    assert len(guarded) > 50
    assert {name: BUILT_IN.first_release(name) for name in guarded} == guarded
    # It has no guard, and torch 2.9 does not export it.
    assert BUILT_IN.first_release("aoti_torch_cuda_caching_allocator_raw_alloc") == Version("2.10")


def _verdicts(report):
    if isinstance(report, dict) and report.get("uses_torch") and "unstable_symbols" in report:
        yield report
    elif isinstance(report, dict | list):
        for value in report.values() if isinstance(report, dict) else report:
            yield from _verdicts(value)


@pytest.mark.full
@pytest.mark.parametrize(
    "requirement",
    [
        *(
            "torchao==0.16.0",
            "torchao==0.18.0",
            "torchaudio==2.9.1",
            "torchaudio==2.11.0",
            "xformers==0.0.35",
        ),
        *("torchcodec==0.10.0", "torchcodec==0.17.0", "torchvision==0.28.0", "torchvision==0.29.1"),
    ],
)
def test_published_wheels_are_judged_as_torch_abi_audit_does(tmp_path, requirement):
    wheel = published_wheel(requirement)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    code = "import sys; from torch_abi_audit.cli import main; sys.exit(main())"
    with zipfile.ZipFile(published_wheel("torch-abi-audit==0.3.0")) as archive:
        archive.extractall(tmp_path / "peer")
    words = ("--json", "--site-packages", tmp_path / "site")
    report = run(sys.executable, "-c", code, *words, env={"PYTHONPATH": tmp_path / "peer"}).stdout
    theirs = list(_verdicts(json.loads(report)))
    ours = api.inspect_path(wheel).torch_abi
    assert theirs and (ours.abi == "stable") == all(each["stable"] for each in theirs)
    if ours.abi == "stable":
        assert Version(ours.oldest_torch) == max(Version(each["min_torch_version"]) for each in theirs)


def test_with_takes_an_environment(tmp_path):
    python = install(tmp_path / "env", stand_in_torch(tmp_path / "deps", "2.13.0"))
    good = needing(tmp_path / "good", ADD, requires=["torch==2.13.0"])
    bad = needing(tmp_path / "bad", GONE, requires=["torch==2.13.0"])
    assert [
        each.code for each in verified(good, with_=[python], imports=["ops"]) if each.severity == "error"
    ] == []
    assert "symbol-missing" in [each.code for each in verified(bad, with_=[tmp_path / "env"])]
