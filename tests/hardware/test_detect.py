import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from felloe.hardware import detect
from felloe.hardware.machine import Host
from felloe.hardware.probes import examine
from felloe.install import recommend
from support.commands import felloe
from support.native import compile_c
from support.sysroots import NODES, amd_machine, kfd_node, nvidia, pci_device, put


def targets(machine):
    return [(gpu.vendor, gpu.target) for gpu in machine.gpus]


def codes(machine):
    return [finding.code for finding in machine.findings]


@pytest.fixture
def tool(tmp_path, monkeypatch):
    """Puts a shell script on a PATH that holds nothing else."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))

    def make(name, output="", script=""):
        put(folder, name, f"#!/bin/sh\n{script}\n/bin/cat <<'END'\n{output}\nEND\n").chmod(0o755)

    return make


@pytest.mark.parametrize(
    ("version", "target", "integrated"),
    [
        (90010, "gfx90a", False),
        (90012, "gfx90c", True),
        (90402, "gfx942", False),
        (110003, "gfx1103", True),
        (110501, "gfx1151", True),
        (120001, "gfx1201", False),
        (80003, "gfx803", False),
        (130107, "gfx1317", False),
    ],
)
def test_kfd_versions_are_decoded_whether_or_not_they_are_known(tmp_path, version, target, integrated):
    [gpu] = detect(amd_machine(tmp_path, version)).gpus
    assert (gpu.vendor, gpu.target, gpu.integrated) == ("amd", target, integrated)


def test_nodes_are_in_numeric_order_and_cpus_are_left_out(tmp_path):
    for node, version in ((0, 0), (1, 0), (10, 110000), (2, 90010)):
        kfd_node(tmp_path, node, version)
    assert targets(detect(tmp_path)) == [("amd", "gfx90a"), ("amd", "gfx1100")]


def test_an_unreadable_node_is_skipped_and_its_card_is_not_taken_from_the_bus(tmp_path):
    amd_machine(tmp_path, 90402)
    # Root can read any file, but nobody can read a folder.
    (tmp_path / NODES / "2/properties").mkdir(parents=True)
    for slot in (1, 2):
        pci_device(tmp_path, f"0000:0{slot}:00.0", 0x1002, 0x74A1, 0x120000)
    machine = detect(tmp_path)
    assert targets(machine) == [("amd", "gfx942")]
    assert codes(machine) == ["node-unreadable"]


def test_an_old_kernel_gives_only_the_device_id(tmp_path):
    put(tmp_path, f"{NODES}/1/properties", "simd_count 416\nvendor_id 4098\ndevice_id 29711\n")
    put(tmp_path, f"{NODES}/2/properties", "simd_count 8\nvendor_id 4098\ndevice_id 1\n")
    assert targets(detect(tmp_path)) == [("amd", "gfx90a"), ("amd", None)]


def test_cards_without_a_driver_and_of_other_makers_are_listed(tmp_path):
    pci_device(tmp_path, "0000:01:00.0", 0x1002, 0x744C)
    pci_device(tmp_path, "0000:02:00.0", 0x10DE, 0x2684)
    pci_device(tmp_path, "0000:02:00.1", 0x10DE, 0x22BA, 0x040300)
    pci_device(tmp_path, "0000:03:00.0", 0x1ED5, 0x0101, 0x030200)
    pci_device(tmp_path, "0000:04:00.0", 0x1A03, 0x2000)
    pci_device(tmp_path, "0000:00:0b.0", 0x8086, 0x7D1D, 0x120000)
    machine = detect(tmp_path)
    assert targets(machine) == [("nvidia", "sm_89"), ("amd", "gfx1100"), ("0x1ed5", None)]
    assert codes(machine) == ["no-driver", "no-driver"]


@pytest.mark.parametrize(
    "line",
    [
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.144.03  Wed Nov 30 06:39:21 UTC 2022",
        "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  550.144.03  Release Build  (builder)",
    ],
)
def test_the_nvidia_driver_is_read_from_proc(tmp_path, line):
    put(tmp_path, "proc/driver/nvidia/version", f"{line}\nGCC version:  gcc version 12.2.0\n")
    put(tmp_path, "proc/driver/nvidia/gpus/0000:01:00.0/information", "Model: \t\t NVIDIA GeForce GTX 1080\n")
    pci_device(tmp_path, "0000:01:00.0", 0x10DE, 0x1B80)
    [gpu] = detect(tmp_path).gpus
    assert (gpu.driver, gpu.target, gpu.name) == ("550.144.03", "sm_61", "NVIDIA GeForce GTX 1080")


def test_wsl_lists_each_gpu_that_nvidia_smi_prints(tmp_path, tool):
    put(tmp_path, "proc/sys/kernel/osrelease", "5.15.167.4-microsoft-standard-WSL2\n")
    tool("elsewhere", "572.60, 8.6, GPU-1, NVIDIA RTX A4000\r\n572.60, 12.0, GPU-2, NVIDIA RTX 5090, OC\r")
    (tmp_path / "usr/lib/wsl/lib").mkdir(parents=True)
    (tmp_path / "bin/elsewhere").rename(tmp_path / "usr/lib/wsl/lib/nvidia-smi")
    machine = examine(Host(root=tmp_path, system="linux", runs_tools=True))
    assert machine.system == "wsl"
    assert [(gpu.target, gpu.driver) for gpu in machine.gpus] == [("sm_86", "572.60"), ("sm_120", "572.60")]


def test_a_driver_too_old_to_give_the_capability_is_helped_by_the_bus(tmp_path, tool):
    nvidia(tmp_path, "470.82.01", 0x1DB4)
    tool("nvidia-smi", "470.82.01, 0, GPU-1, Tesla V100", 'case "$*" in *compute_cap*) exit 2;; esac')
    machine = examine(Host(root=tmp_path, system="linux", runs_tools=True))
    assert [(gpu.target, gpu.name) for gpu in machine.gpus] == [("sm_70", "Tesla V100")]
    assert codes(machine) == []


def test_a_failing_tool_is_a_warning(tmp_path, tool):
    nvidia(tmp_path, "580.65.06", 0x2330)
    tool("nvidia-smi", script="echo 'Driver/library version mismatch'; exit 18")
    machine = examine(Host(root=tmp_path, system="linux", runs_tools=True))
    assert targets(machine) == [("nvidia", "sm_90")]
    assert "version mismatch" in machine.findings[0].message


def test_no_access_to_the_device_is_a_warning(tmp_path, tool):
    amd_machine(tmp_path, 110000)
    assert codes(examine(Host(root=tmp_path, system="linux", runs_tools=True))) == ["no-device-access"]
    put(tmp_path, "dev/kfd", "")
    assert codes(examine(Host(root=tmp_path, system="linux", runs_tools=True))) == []


def adapter(name, identity, driver="32.0.15.7260"):
    return {"Name": name, "DriverVersion": driver, "PNPDeviceID": identity}


def test_windows_adapters(tmp_path, tool):
    adapters = [
        adapter("Parsec Virtual Display", r"ROOT\DISPLAY\0001"),
        adapter(
            "AMD Radeon RX 7900 XTX", r"PCI\VEN_1002&DEV_744C&SUBSYS_0E3B1002&REV_C8\6&1b7d7d1e&0&00000019"
        ),
        adapter("Intel(R) UHD Graphics 770", r"PCI\VEN_8086&DEV_4680&SUBSYS_0\3"),
        adapter("NVIDIA GeForce RTX 4090", r"PCI\VEN_10DE&DEV_2684&SUBSYS_0\4"),
    ]
    tool("powershell.exe", "\ufeff" + json.dumps(adapters))
    gpus = examine(Host(root=tmp_path, system="windows", runs_tools=True)).gpus
    assert [(gpu.vendor, gpu.target, gpu.integrated) for gpu in gpus] == [
        ("nvidia", "sm_89", False),
        ("amd", "gfx1100", False),
        ("intel", None, True),
    ]
    assert gpus[0].driver == "572.60"


def test_clinfo_names_a_card_that_the_table_lacks(tmp_path, tool):
    tool("powershell.exe", json.dumps(adapter("AMD Radeon Next", r"PCI\VEN_1002&DEV_7FFF&SUBSYS_0\6")))
    device = "  Device Type:\t\t CL_DEVICE_TYPE_GPU\r\n  Board name:\t\t AMD Radeon Next\r\n"
    device += "  Name:\t\t\t gfx1300\r\n"
    tool("clinfo", device * 2)
    [gpu] = examine(Host(root=tmp_path, system="windows", runs_tools=True)).gpus
    assert (gpu.target, gpu.name) == ("gfx1300", "AMD Radeon Next")


def test_wsl_with_nothing_to_go_by_asks_for_a_target(tmp_path):
    put(tmp_path, "proc/version", "Linux version 5.15.167.4-microsoft-standard-WSL2")
    [finding] = detect(tmp_path).findings
    assert "--gpu" in finding.hint


def test_a_sysroot_runs_no_tool(tmp_path, tool):
    put(tmp_path, "root/proc/sys/kernel/osrelease", "microsoft-standard")
    for name in ("nvidia-smi", "clinfo", "powershell.exe"):
        tool(name, "580.65.06, 9.0", f": > {tmp_path}/ran")
    assert detect(tmp_path / "root").gpus == ()
    assert not (tmp_path / "ran").exists()


def test_an_override_is_reported_and_the_gpu_keeps_its_own_target(tmp_path, monkeypatch):
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "11.0.0")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION_1", "10.3.0")
    machine = detect(amd_machine(tmp_path, 110501))
    assert targets(machine) == [("amd", "gfx1151")]
    assert codes(machine) == ["target-overridden"] * 2


@pytest.mark.parametrize(
    ("variables", "served"),
    [
        ({"": "11.0.0"}, ("gfx1151", "gfx1100")),
        ({"": "11.0.0", "_1": "9.0.10"}, ("gfx1151", "gfx90a")),
        ({"": "11.5.1", "_7": "10.3.0"}, ("gfx1151",)),
    ],
)
def test_an_overridden_gpu_is_installed_for_as_both_kinds(tmp_path, monkeypatch, variables, served):
    for suffix, value in variables.items():
        monkeypatch.setenv(f"HSA_OVERRIDE_GFX_VERSION{suffix}", value)
    assert recommend(detect(amd_machine(tmp_path, 110501))).gpus == served


def test_the_driver_is_asked_which_gpu_has_which_number(tmp_path, monkeypatch, request):
    source = """char *getenv(const char *);
    int cuInit(int flags) { return getenv("CUDA_VISIBLE_DEVICES") != 0; }
    int cuDeviceGetCount(int *count) { *count = 2; return 0; }
    int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
    int cuDeviceGetAttribute(int *out, int key, int device) { *out = key == 75 ? 8 : 9 * device; return 0; }
    """
    driver = compile_c(tmp_path / "libcuda.so.1", source, "-shared", "-fPIC")
    request.getfixturevalue("tool")("nvidia-smi", "580.65.06, 8.9, GPU-1, L4\n580.65.06, 8.0, GPU-2, A100")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver.parent))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    machine = examine(Host(root=tmp_path / "root", system="linux", runs_tools=True))
    assert [gpu.target for gpu in machine.gpus if gpu.visible] == ["sm_80"]
    assert "gpu-order-assumed" not in codes(machine)


@pytest.mark.parametrize(
    ("variables", "visible"),
    [
        ({"HIP_VISIBLE_DEVICES": "1"}, [False, True, False]),
        ({"ROCR_VISIBLE_DEVICES": "2,0", "HIP_VISIBLE_DEVICES": "0"}, [False, False, True]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-0000000000000001"}, [True, False, False]),
        ({"CUDA_VISIBLE_DEVICES": "0,-1,1"}, [True, False, False]),
        ({"HIP_VISIBLE_DEVICES": "-1"}, [False, False, False]),
    ],
)
def test_hidden_gpus_are_still_listed(tmp_path, monkeypatch, variables, visible):
    for node in (1, 2, 3):
        kfd_node(tmp_path, node, 90010, unique_id=node)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    machine = detect(tmp_path)
    assert [gpu.visible for gpu in machine.gpus] == visible
    assert set(codes(machine)) == {"gpus-hidden"}


def test_opencls_variable_hides_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_DEVICE_ORDINAL", "1")
    assert [gpu.visible for gpu in detect(amd_machine(tmp_path, 90010, 90010)).gpus] == [True, True]


@pytest.mark.parametrize(
    ("order", "visible"), [(None, "sm_89"), ("FASTEST_FIRST", "sm_89"), ("PCI_BUS_ID", "sm_61")]
)
def test_cuda_counts_fastest_first_unless_told_otherwise(tmp_path, monkeypatch, order, visible):
    nvidia(tmp_path, "580.65.06", 0x1B80)
    nvidia(tmp_path, "580.65.06", 0x2684, "0000:02:00.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    if order:
        monkeypatch.setenv("CUDA_DEVICE_ORDER", order)
    machine = detect(tmp_path)
    assert [gpu.target for gpu in machine.gpus if gpu.visible] == [visible]
    assert ("gpu-order-assumed" in codes(machine)) == (order != "PCI_BUS_ID")


@pytest.mark.parametrize(
    ("vendor", "device", "kind", "target"),
    [
        (0x10DE, 0x3182, 0x030200, "sm_103"),
        (0x10DE, 0x2E12, 0x030000, "sm_121"),
        (0x1002, 0x75C1, 0x120000, "gfx1250"),
    ],
)
def test_the_newest_cards_are_in_the_table(tmp_path, vendor, device, kind, target):
    pci_device(tmp_path, "0000:01:00.0", vendor, device, kind)
    assert [gpu.target for gpu in detect(tmp_path).gpus] == [target]


WORDS = st.sampled_from(
    [b"simd_count ", b"gfx_target_version ", b"device_id ", b"\n", b"90010", b"9" * 5000, b"0x"]
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(data=st.lists(WORDS | st.binary(max_size=6)).map(b"".join))
def test_any_file_content_gives_a_result(tmp_path_factory, data):
    root = tmp_path_factory.getbasetemp() / "garbled"
    amd_machine(root, 90010)
    nvidia(root, "580.65.06", 0x2330)
    for path in filter(Path.is_file, root.rglob("*")):
        path.write_bytes(data)
    assert {gpu.vendor for gpu in detect(root).gpus} <= {"amd", "nvidia"}


def test_the_command_prints_one_object(tmp_path):
    result = felloe("detect", "--sysroot", amd_machine(tmp_path, 110003, 110000), "--json").json
    assert [(gpu["vendor"], gpu["target"]) for gpu in result["gpus"]] == [
        ("amd", "gfx1103"),
        ("amd", "gfx1100"),
    ]
    assert (result["build"]["sdk"], result["build"]["gpus"]) == ("rocm", ["gfx1100"])


def test_the_command_explains_itself(tmp_path, command):
    text = command("detect", "--sysroot", amd_machine(tmp_path, 110003, 110000)).stdout
    assert "GPU 0: amd gfx1103  (integrated" in text
    assert "the rocm build for gfx1100" in text
    assert "the amd gfx1103 is passed over: it is integrated" in text


def test_no_gpu_is_not_an_error_and_a_wrong_sysroot_is(tmp_path, command):
    assert "--sdk cpu" in command("detect", "--sysroot", tmp_path).stdout
    assert "is not a folder" in command("detect", "--sysroot", os.devnull, status=2).stderr
