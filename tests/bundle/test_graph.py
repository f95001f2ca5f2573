"""The graph and the layout, apart from any writing."""

import dataclasses
from functools import partial

import pytest

from felloe.binary import System, Target
from felloe.bundle import BundleOptions
from felloe.bundle.bundling import choose_linker
from felloe.bundle.layout import choose_layout, copy_in
from felloe.bundle.linkers import linker_for
from felloe.bundle.resolving import resolve
from felloe.bundle.sources import open_sources
from felloe.errors import Error
from felloe.globs import Match
from felloe.platforms import InWheel, OnDisk, Reason, Source, platform_for_target
from felloe.rewrite import load_and_validate
from felloe.wheel import Wheel
from support import sdks
from support.native import library
from support.sdks import wheel_needing


@pytest.fixture(scope="module")
def resolved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    lib = sdks.rocm(folder / "rocm") / "lib"
    needs = [lib / "libamdhip64.so", lib / "libMIOpen.so"]
    needs += [library(folder / f"host/{name}") for name in ("libx.so.1", "libcuda.so.1", "libleft.so")]
    options = BundleOptions(
        sdk=f"rocm={lib.parent}", add_path=folder / "host", exclude=["libleft*", "libnone*"]
    )
    with Wheel(wheel_needing(folder, *needs)) as wheel:
        plan = load_and_validate(wheel, None, None)
        linker, options = choose_linker(plan, options)
        graph = resolve(plan, linker, open_sources(plan, linker, options, read_wheel=None), options)
        yield plan, graph, choose_layout(graph, linker, options), partial(linker.connect, options=options)


def test_nodes_are_typed_and_each_edge_has_its_reason(resolved):
    _, graph, _, _ = resolved
    edges = {
        edge.name: (type(edge.needer), edge.reason, edge.source, type(edge.target))
        for edge in graph.all_edges()
    }
    assert edges["libx.so.1"] == (InWheel, Reason.NEEDED, Source.HOST, OnDisk)
    assert edges["libamd_comgr.so.3"] == (OnDisk, Reason.OPENED, Source.HOST, OnDisk)
    sources = {name: edges[name][2] for name in ("libcuda.so.1", "libleft.so", "libc.so.6")}
    assert sources == {
        "libcuda.so.1": Source.DRIVER,
        "libleft.so": Source.EXCLUDED,
        "libc.so.6": Source.SYSTEM,
    }
    assert graph.matched == {Match("--exclude", "libleft*")}
    order = [graph.label(node) for node in graph.reachable(graph.own())]
    assert order.index("libamd_comgr.so.3") < order.index("libamdhip64.so.6") < order.index("demo/ext.so")
    with pytest.raises(dataclasses.FrozenInstanceError):
        graph.edges = {}


def test_the_layout_keeps_an_sdks_names_and_makes_room_for_data_above(resolved):
    _, graph, layout, _ = resolved
    paths = {graph.label(node): path for node, path in layout.paths.items()}
    assert paths["demo/ext.so"] == "demo/ext.so"
    assert paths["libMIOpen.so.1"] == "demo.libs/lib/libMIOpen.so.1"
    assert paths["libx.so.1"].startswith("demo.libs/lib/libx-")
    assert list(layout.data) == ["demo.libs/share/miopen/db/common.txt"]


def test_the_steps_change_nothing_that_they_are_given(resolved):
    plan, graph, layout, connect = resolved
    before = dict(plan.entries), dict(graph.edges), dict(layout.paths)
    first, second = (connect(copy_in(graph, layout), graph, layout) for _ in range(2))
    assert {path: entry.read() for path, entry in first.entries.items()} == {
        path: entry.read() for path, entry in second.entries.items()
    }
    assert (plan.entries, graph.edges, layout.paths) == before


@pytest.mark.parametrize("tag", ["freebsd_14_0_amd64", "android_24_arm64_v8a", "pyodide_2025_0_wasm32"])
def test_an_unknown_system_is_taken_for_no_other(tag):
    platform = platform_for_target(Target.from_tag(tag))
    assert platform.target.system is System.OTHER
    assert not platform.is_system_library("libc.so.6") and not platform.is_system_library("kernel32.dll")
    with pytest.raises(Error, match=tag):
        linker_for(platform)
