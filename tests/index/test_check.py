import hashlib
import os

import pytest

from felloe.index import check, publish
from support.torch_builds import NATIVE, extension, remove, rocm_set, torch, trio, wheel

TORCH = f"torch-2.9.1+rocm7.12.0-{NATIVE}.whl"


@pytest.fixture(params=["folder", "url"])
def location(request, site, serve):
    return site if request.param == "folder" else serve(site).url


@pytest.mark.parametrize(
    ("gone", "message"),
    [
        ("triton-*7.12*", "needs triton==3.5.1+rocm7.12.0"),
        ("torchvision-*7.12*win*", "has no wheel for Python 3.12 on Windows amd64"),
        ("torchaudio-*", "torchaudio is asked for, which is not on the index"),
        ("rocm_sdk_device_gfx942-7.12*", "for gfx942, "),
        ("torch-*7.12*", "the index has no torch for ROCm 7.12.0"),
    ],
)
def test_an_incomplete_set_is_a_warning_to_publish_and_fails_the_check(house, site, command, gone, message):
    for sdk in ("7.12.0", "7.13.0"):
        for tag in (NATIVE, "cp312-cp312-win_amd64"):
            rocm_set(house, sdk, tag=tag, gpus=["gfx942", "gfx1100"])
    remove(house, gone)
    warnings = command("index", house, "-o", site).stderr
    assert warnings.startswith("warning[set-incomplete]")
    assert message in warnings
    findings = command("index", "--check", site, "--json", status=1).json["findings"]
    assert {(each["code"], each["severity"]) for each in findings} == {("set-incomplete", "error")}
    assert message in findings[0]["message"]


def test_a_site_remembers_which_projects_make_its_set(house, site, location):
    trio(house, "cu128", ("2.9.1", "0.24.1", None))
    assert publish(house, site, packages=["torch", "torchvision"]).findings == ()
    assert (publish(house, site).findings, check(location)) == ((), [])


def test_yanking_part_of_a_set_breaks_it_and_yanking_all_does_not(house, site):
    rocm_set(house, "7.12.0")
    assert "is yanked" in publish(house, site, yank=["triton"]).findings[0].message
    assert publish(house, site, yank=["*rocm7.12.0*"]).findings == ()


def test_run_and_build_dependencies(house, site, serve, command, tmp_path):
    rocm_set(house, "7.12.0", as_sdist=True, build_requires=["setuptools>=70.2.0"], requires=["sympy"])
    wheel(house, "setuptools", "69.0")
    wheel(house, "sympy", "1.14", requires=["mpmath"])
    publish(house, site)
    assert [(each.code, each.severity, each.path) for each in check(site)] == [
        ("dependency-missing", "warning", "sympy 1.14"),
        ("build-dependency-missing", "error", "rocm 7.12.0"),
    ]
    wheel(house, "setuptools", "80.0")
    publish(house, site)
    command("index", "--check", site)
    command("index", "--check", site, "--strict", status=1)
    wheel(tmp_path / "other", "mpmath", "1.3")
    assert check(site, extra_index_urls=[serve().publish(tmp_path / "other")]) == []


def change_page(site, old, new):
    for name in ("index.html", "index.json"):
        page = site / "torch" / name
        page.write_text(page.read_text().replace(old, new))


def stored(site, ending=""):
    return next(site.glob(f"files/*/{TORCH}{ending}"))


def alter_sidecar_and_its_hash(site):
    path = stored(site, ".metadata")
    old, new = path.read_bytes(), path.read_bytes().replace(b"\n", b"\r\n")
    path.write_bytes(new)
    change_page(site, *(hashlib.sha256(data).hexdigest() for data in (old, new)))


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda site: stored(site).unlink(), "link-broken"),
        (lambda site: change_page(site, "../files", "files"), "link-broken"),
        (lambda site: (site / "triton/index.html").unlink(), "link-broken"),
        (
            lambda site: stored(site).write_bytes(stored(site).read_bytes().replace(b"Tensor", b"Tensar")),
            "hash-mismatch",
        ),
        (lambda site: stored(site).write_bytes(stored(site).read_bytes()[:100]), "hash-mismatch"),
        (lambda site: stored(site, ".metadata").unlink(), "sidecar-broken"),
        (lambda site: stored(site, ".metadata").write_text("altered"), "sidecar-broken"),
        (alter_sidecar_and_its_hash, "sidecar-broken"),
        (lambda site: (site / "torch/index.json").write_text('{"meta": {}, "files": []}'), "forms-differ"),
    ],
)
def test_damage_fails_the_check(house, site, location, command, spoil, code):
    rocm_set(house, "7.12.0")
    publish(house, site)
    assert command("index", "--check", location).stdout == "the index is sound\n"
    spoil(site)
    assert f"error[{code}]" in command("index", "--check", location, status=1).stdout


def test_a_literal_plus_is_found(house, site, serve):
    torch(house, "2.9.1+rocm7.12.0")
    publish(house, site)
    change_page(site, "%2B", "+")
    assert [each.code for each in check(site)] == ["link-unescaped"]
    assert "link-broken" in [each.code for each in check(serve(site).url)]


def test_large_files_on_a_server_are_fetched_only_on_request(house, site, serve):
    wheel(house, "torch", "2.9.1+rocm7.12.0", tag=NATIVE, files={"lib.so": bytes(17 << 20)})
    publish(house, site)
    with stored(site).open("r+b") as file:
        file.seek(1000)
        file.write(b"rot")
    server = serve(site)
    assert [(each.code, each.severity) for each in check(server.url)] == [("hashes-unchecked", "note")]
    assert server.sent(".whl") < 1 << 20
    assert [each.code for each in check(server.url, deep=True)] == ["hash-mismatch"]


@pytest.mark.parametrize("layout", ["legacy", "structured", "pytorch", "flat"])
def test_other_generators_indexes(house, serve, layout):
    rocm_set(house, "7.12.0", as_sdist=True)
    assert [each.code for each in check(serve().publish(house, layout=layout))] == ["hash-missing"]
    remove(house, "triton*")
    assert [each.code for each in check(serve().publish(house, layout=layout, hashes=True))] == [
        "set-incomplete"
    ]


def test_what_is_no_index_cannot_be_checked(serve, command, house):
    assert "answered 403" in command("index", "--check", serve().url, status=2).stderr
    assert "answered 404" in command("index", "--check", house, status=2).stderr
    assert "neither a URL nor a folder" in command("index", "--check", "absent", status=2).stderr


def test_an_extension_that_fits_no_torch(house, site):
    trio(house, "cu128")
    extension(house, "flash-attn", "2.8.3+cu12torch2.9cxx11abiTRUE", in_name_only=True)
    extension(house, "torch-scatter", "2.1+pt29cu128", requires=[])
    publish(house, site)
    assert [finding.code for finding in check(site)] == ["label-in-name-only"]
    for label in ("pt210cu128", "pt29cu130", "cu12torch2.9cxx11abiFALSE"):
        extension(house, "torch-scatter", f"2.1+{label}", requires=[])
    publish(house, site)
    errors = [finding for finding in check(site) if finding.severity == "error"]
    assert [finding.code for finding in errors] == ["extension-unmatched"] * 3
    assert "it is built for torch 2.10, not for 2.9.1+cu128" in "".join(each.message for each in errors)


@pytest.mark.parametrize("content", ["", "<html><body></body></html>"])
def test_a_page_that_lists_nothing_beside_one_that_does(house, site, content):
    trio(house, "cu128")
    publish(house, site)
    (site / "torch/index.html").write_text(content)
    assert "forms-differ" in [finding.code for finding in check(site)]


def test_a_site_below_a_folder_whose_name_is_not_utf_8(house, tmp_path):
    trio(house, "cu128")
    assert check(publish(house, tmp_path / os.fsdecode(b"l\xe9") / "site").site) == []


def test_dependencies_are_followed_through_extras(house, site):
    wheel(house, "app", "1.0", requires=["middle"])
    wheel(house, "middle", "1.0", requires=["base[fast]"])
    wheel(house, "base", "1.0", requires=['speedup; extra == "fast"', 'pytest; extra == "test"'])
    [finding] = publish(house, site).findings
    assert (finding.path, finding.message) == ("base 1.0", "needs speedup, which is not on the index")
