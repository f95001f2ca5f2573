"""For ordinary packages, `felloe install` gives what plain pip or uv gives with the same settings."""

import os
import tomllib
from random import Random

import pytest
import tomli_w

from support.commands import felloe, run
from support.environments import Venv
from support.network import own_network
from support.sysroots import put
from support.torch_builds import extension, torch, wheel

__all__ = ["own_network"]

pytestmark = pytest.mark.usefixtures("own_network")
both = pytest.mark.parametrize("installer", ["pip", "uv"])

TORCH = "2.9.1+cpu"
ORDINARY = ("alpha", "beta", "gamma")
LOGIN = "builder:made-up"
BEST_MATCH = {"pip": {}, "uv": {"index-strategy": "unsafe-best-match"}}


@pytest.fixture(autouse=True)
def _files_are_read(loopback_only, monkeypatch, tmp_path):
    for name in ("UV_NO_CONFIG", "PIP_INDEX_URL", "UV_INDEX_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "absent"))
    for name in ("PIP_RETRIES", "UV_HTTP_RETRIES"):
        monkeypatch.setenv(name, "0")
    monkeypatch.setenv("UV_NO_SYSTEM_CONFIG", "1")


@pytest.fixture
def publish(own_network, serve, tmp_path):
    """Serves an index of `name version [requirement ...]` lines, and returns its server, with `.index`."""

    def call(name, *lines, absent=404, **options):
        folder = tmp_path / "wheels" / name
        folder.mkdir(parents=True)
        for line in lines:
            project, version, *requires = line.split()
            if project == "torch":
                torch(folder, version, requires=requires)
            else:
                wheel(folder, project, version, requires=requires, files={f"{project}/{name}.txt": ""})
        server = serve(absent=absent, **options)
        server.index, server.wheels = server.publish(folder, hashes=True, sidecars=True), folder
        return server

    return call


@pytest.fixture
def install(env, machine):
    def call(*words, status=0, python=env.python):
        words = ["--python", python, "--sysroot", machine, "--skip-verify", *words]
        return felloe("install", *words, status=status)

    return call


def origins(env):
    """Each ordinary package's version, and the index that it came from."""
    found = {}
    for name, version in env.versions().items():
        markers = list((env.site / name).glob("*.txt"))
        if markers:
            found[name] = f"{version} from {markers[0].stem}"
    return found


def let_pip_read_its_files():
    """Until this is called, pip has no settings, whatever the machine's own file says."""
    os.environ["PIP_CONFIG_FILE"] = "absent"


def configure(tmp_path, installer, default=None, extra=None, **settings):
    """Write the user's file for one installer. `extra` is asked before `default`."""
    if installer == "pip":
        let_pip_read_its_files()
        settings |= {"index-url": default, "extra-index-url": extra}
        lines = [f"{key} = {value}" for key, value in settings.items() if value]
        return put(tmp_path, "home/.config/pip/pip.conf", "\n".join(["[global]", *lines]))
    indexes = [{"url": url, "default": url is default} for url in (extra, default) if url]
    return put(tmp_path, "home/.config/uv/uv.toml", tomli_w.dumps({"index": indexes, **settings}))


def pip_conf(sections):
    lines = []
    for section, settings in sections.items():
        lines += [f"[{section}]", *(f"{key} = {value}" for key, value in settings.items())]
    return "\n".join(lines)


def random_pip_settings(random, tmp_path, env_folders, urls, folder, constraints):
    """Scatter pip's settings over its files, their sections and its variables."""
    let_pip_read_its_files()
    files = {name: {"global": {}, "install": {}, "download": {}} for name in ("legacy", "user", "site")}
    variables = {}

    def place(key, value):
        if random.random() < 0.2:
            variables[f"PIP_{key.upper().replace('-', '_')}"] = value
        else:
            sections = files[random.choice(list(files))]
            sections[random.choice(["global", "global", "install", "download"])][key] = value

    files["legacy"]["global"]["index-url"] = random.choice(urls)
    for _ in range(random.randint(0, 2)):
        place("index-url", random.choice(urls))
    for _ in range(random.randint(0, 3)):
        place("extra-index-url", " ".join(random.sample(urls, random.randint(1, 2))))
    for key, value, chance in (("find-links", folder, 0.3), ("constraint", constraints, 0.4)):
        if random.random() < chance:
            place(key, value)
    put(tmp_path, "home/.pip/pip.conf", pip_conf(files["legacy"]))
    put(tmp_path, "home/.config/pip/pip.conf", pip_conf(files["user"]))
    for env_folder in env_folders:
        put(env_folder, "pip.conf", pip_conf(files["site"]))
    return variables


def random_uv_settings(random, tmp_path, env_folders, urls, folder, constraints):
    """Scatter uv's settings over the user's file, the project's and its variables."""
    user, project, variables = {}, {}, {}
    user["index-url"] = random.choice(urls)
    for number in range(random.randint(0, 3)):
        index = {"name": f"i{number % 2}", "url": random.choice(urls)}
        index |= random.choice(
            [{}, {}, {"default": True}, {"explicit": True}, {"ignore-error-codes": [401, 403]}]
        )
        listed = random.choice([user, project]).setdefault("index", [])
        if not any(each["name"] == index["name"] or each.get("default") for each in listed):
            listed.append(index)
    choices = [
        ("extra-index-url", [random.choice(urls)], "UV_EXTRA_INDEX_URL", random.choice(urls)),
        ("find-links", [str(folder)], "UV_FIND_LINKS", folder),
        ("index-strategy", "unsafe-best-match", "UV_INDEX_STRATEGY", "first-index"),
        ("constraint-dependencies", ["alpha<3"], "UV_CONSTRAINT", constraints),
        ("override-dependencies", ["gamma>=2"], "UV_OVERRIDE", constraints),
        ("resolution", "lowest", "UV_INDEX", random.choice(urls)),
    ]
    for key, value, variable, text in choices:
        if random.random() < 0.3:
            table = random.choice([user, project])
            if "dependencies" not in key and random.random() < 0.3:
                table = table.setdefault("pip", {})
            table[key] = value
        if random.random() < 0.15:
            variables[variable] = text
    put(tmp_path, "home/.config/uv/uv.toml", tomli_w.dumps(user))
    if random.random() < 0.5:
        put(tmp_path, "uv.toml", tomli_w.dumps(project))
    else:
        put(tmp_path, "pyproject.toml", tomli_w.dumps({"tool": {"uv": project}}))
    return variables


def seeds(installer, quick, in_all):
    slow = [pytest.param(installer, seed, marks=pytest.mark.full) for seed in range(quick, in_all)]
    return [*((installer, seed) for seed in range(quick)), *slow]


@pytest.mark.parametrize(("installer", "seed"), [*seeds("pip", 3, 30), *seeds("uv", 8, 80)])
def test_random_settings_give_what_the_plain_installer_gives(
    publish, install, env, tmp_path, monkeypatch, installer, seed
):
    random = Random(f"{installer}{seed}")
    servers = []
    for number, name in enumerate(("company", "public", "partner", "shelf")):
        lines = []
        for project in (*ORDINARY, "addon"):
            requires = {"alpha": " gamma", "addon": " torch"}.get(project, "")
            # No two indexes have one version, so that a version shows its origin in a lock too.
            majors = random.sample(range(1, 6), random.choice([0, 1, 1, 2, 2]))
            lines += [f"{project} {major}.{number}{requires}" for major in majors]
        servers.append(publish(name, *lines, login=LOGIN if name == "company" else None))
    *indexes, shelf = servers
    urls = [server.index for server in indexes]
    password = random.choice([LOGIN] * 5 + ["builder:wrong"])
    urls[0] = urls[0].replace("://", f"://{password}@")
    constraints = put(
        tmp_path, "limits.txt", "# ours\r\nbeta<4 \\\r\n  ; python_version > '3'\r\ngamma!=5.*\r\n"
    )
    plain = Venv(tmp_path / "plain")
    scatter = {"pip": random_pip_settings, "uv": random_uv_settings}[installer]
    for name, value in scatter(
        random, tmp_path, [env.path, plain.path], urls, shelf.wheels, constraints
    ).items():
        monkeypatch.setenv(name, str(value))

    vendor = publish("vendor", f"torch {TORCH} alpha beta", absent=403)
    [torch_wheel] = vendor.wheels.iterdir()
    # felloe itself chooses a package that stands on torch, and must look where the installer would.
    named = ["addon"] if random.random() < 0.4 and password == LOGIN else []
    if installer == "pip":
        program = [plain.python, "-m", "pip", "install", "--no-input"]
    else:
        program = ["uv", "pip", "install", "--python", plain.python]
    oracle = run(*program, torch_wheel, *named, status=None)
    words = ["torch", *named, "--index-url", vendor.index, "--installer", installer, "--lock", "pylock.toml"]
    outcome = install(*words, status=2 if oracle.status else 0)

    expected, installed = origins(plain), origins(env)
    settings = "".join(path.read_text() for path in tmp_path.glob("**/*.toml") if path.name != "pylock.toml")
    if '"lowest"' in settings and named and not oracle.status:
        # What must match torch is always the newest that does.
        del expected["addon"], installed["addon"]
    assert installed == expected
    assert "made-up" not in outcome.stdout + outcome.stderr
    if oracle.status:
        assert env.versions() == {}
    else:
        text = (tmp_path / "pylock.toml").read_text()
        assert {each["name"]: each["version"] for each in tomllib.loads(text)["packages"]} == env.versions()
        assert "made-up" not in text


@both
def test_a_companys_default_index_is_not_put_aside_for_the_sets(publish, install, env, tmp_path, installer):
    company, public = publish("company", "helper 2.0"), publish("public", "helper 1.0")
    vendor = publish("vendor", f"torch {TORCH} helper six", "six 1.0")
    configure(tmp_path, installer, default=company.index, extra=public.index, **BEST_MATCH[installer])
    install("torch", "--index-url", vendor.index, "--installer", installer)
    assert origins(env) == {"helper": "2.0 from company", "six": "1.0 from vendor"}


@both
def test_a_mirror_never_displaces_a_package_of_the_named_index(publish, install, env, tmp_path, installer):
    private = publish("private", f"torch {TORCH} helper", "helper 1.0 six")
    public = publish("public", "helper 99.0", "six 1.0")
    configure(tmp_path, installer, default=public.index)
    words = ["torch", "--index-url", private.index, "--installer", installer]
    if installer == "uv":
        install(*words)
    else:
        # pip takes the highest version of any index.
        assert f"helper 99.0 would come from {public.index}" in install(*words, status=2).stderr
        assert env.versions() == {}
        configure(tmp_path, "pip", default=public.index, constraint=put(tmp_path, "ours.txt", "helper<2"))
        install(*words)
    assert origins(env) == {"helper": "1.0 from private", "six": "1.0 from public"}


@pytest.mark.parametrize("asked", ["helper", "helper==1.0"])
def test_a_vendors_index_supplies_only_what_the_users_lack(publish, install, env, tmp_path, asked):
    vendor = publish("vendor", f"torch {TORCH} {asked} tools", "helper 1.0", "tools 1.0")
    company = publish("company", "helper 1.0")
    configure(tmp_path, "uv", default=publish("public").index, extra=company.index)
    profile = f'name = "cpu"\n[install]\nhost-only = true\nindexes = [{{ url = "{vendor.index}" }}]'
    install("torch", "--sdk", put(tmp_path, "cpu.toml", profile))
    assert origins(env) == {"helper": "1.0 from company", "tools": "1.0 from vendor"}


def test_an_ordinary_package_that_is_named_is_the_installers_choice(publish, install, env, tmp_path):
    vendor = publish("vendor", f"torch {TORCH}", "helper 99.0")
    configure(tmp_path, "uv", extra=publish("company", "helper 1.0", "helper 2.0").index)
    outcome = install("torch", "helper<2", "--index-url", vendor.index, "--json")
    assert outcome.json["requirements"] == [f"torch=={TORCH}", "helper<2"]
    assert origins(env) == {"helper": "1.0 from company"}
    install("torch", "helper", "--index-url", vendor.index, "--upgrade")
    assert origins(env) == {"helper": "2.0 from company"}


@pytest.mark.parametrize(("set_up", "has_pip"), [("uv", True), ("pip", False)])
def test_the_installer_that_is_set_up_is_the_one_that_runs(publish, install, tmp_path, set_up, has_pip):
    env = Venv(tmp_path / "other", with_pip=has_pip)
    configure(tmp_path, set_up, default=publish("company", "helper 1.0").index)
    install("torch", "--index-url", publish("vendor", f"torch {TORCH} helper").index, python=env.python)
    assert origins(env) == {"helper": "1.0 from company"}
    assert (env.site / "helper-1.0.dist-info/INSTALLER").read_text().strip() == set_up


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("login", ["", "builder:expired@"])
def test_an_index_that_refuses_is_not_passed_over(publish, install, env, tmp_path, status, login):
    company, public = publish("company", absent=status), publish("public")
    extension(public.wheels, "ops", "99.0+cputorch2.9")
    public.publish(public.wheels)
    configure(tmp_path, "uv", default=public.index, extra=company.index.replace("://", f"://{login}"))
    error = install("torch", "ops", "--index-url", publish("vendor", f"torch {TORCH}").index, status=2).stderr
    assert f"{company.index}ops/" in error and str(status) in error
    assert (env.versions(), public.hits) == ({}, [])


@pytest.mark.parametrize(
    ("place", "text"),
    [
        ("home/.config/pip/pip.conf", "[install]\nno-index = yes\nfind-links = shelf"),
        ("PIP_NO_INDEX", "1"),
        ("uv.toml", 'no-index = true\nfind-links = ["shelf"]'),
        ("home/.config/uv/uv.toml", 'offline = true\nfind-links = ["../../../shelf"]'),
        ("UV_OFFLINE", "1"),
    ],
)
def test_a_closed_installer_closes_felloe_too(publish, install, env, tmp_path, monkeypatch, place, text):
    vendor = publish("vendor", "torch 2.10.0+cpu")
    torch(tmp_path / "shelf", TORCH)
    let_pip_read_its_files()
    if place.isupper():
        monkeypatch.setenv(place, text)
        monkeypatch.setenv(f"{place.partition('_')[0]}_FIND_LINKS", "shelf")
    else:
        put(tmp_path, place, text)
    profile = f'name = "cpu"\n[install]\nhost-only = true\nindexes = [{{ url = "{vendor.index}" }}]'
    words = ["torch", "--sdk", put(tmp_path, "cpu.toml", profile)]
    assert place.rpartition("/")[2] in install(*words, "--index-url", vendor.index, status=2).stderr
    assert place.rpartition("/")[2] in install(*words, "--torch-version", "2.10.0", status=2).stderr
    install(*words)
    assert (env.versions(), vendor.hits) == ({"torch": TORCH}, [])


@pytest.mark.parametrize(
    ("variable", "text"),
    [
        ("PIP_CONSTRAINT", "-c inner.txt"),
        ("UV_CONSTRAINT", "Torch < 2.10  # ours"),
        ("UV_OVERRIDE", "torch==2.9.1"),
    ],
)
def test_a_limit_on_torch_limits_the_choice(publish, install, env, tmp_path, monkeypatch, variable, text):
    vendor = publish("vendor", f"torch {TORCH}", "torch 2.10.0+cpu")
    env.put(*vendor.wheels.glob("torch-2.10*"))
    put(tmp_path, "limits/inner.txt", "\ufefftorch<2.10\ntorch<2; os_name == 'plan9'\n")
    monkeypatch.setenv(variable, str(put(tmp_path, "limits/outer.txt", text)))
    words = ["torch", "--index-url", vendor.index]
    assert "limits/" in install(*words, "--torch-version", "2.10.0", status=2).stderr
    assert "rules it out" in install(*words).stdout
    assert env.versions() == {"torch": TORCH}


@pytest.mark.parametrize(
    ("variable", "line"),
    [
        ("PIP_CONSTRAINT", "--index-url=${COMPANY}"),
        ("PIP_CONSTRAINT", "-i ${COMPANY}"),
        ("PIP_CONSTRAINT", "--no-index\n-f wheels/company"),
        ("UV_CONSTRAINT", "--extra-index-url ${COMPANY}"),
    ],
)
def test_an_index_that_a_file_of_constraints_names(
    publish, install, env, tmp_path, monkeypatch, variable, line
):
    monkeypatch.setenv("COMPANY", publish("company", "addon 1.0 torch").index)
    monkeypatch.setenv(
        variable.replace("CONSTRAINT", "INDEX_URL"), publish("public", "addon 99.0 torch").index
    )
    monkeypatch.setenv(variable, str(put(tmp_path, "ours.txt", line)))
    install("torch", "addon", "--index-url", publish("vendor", f"torch {TORCH}").wheels)
    assert origins(env) == {"addon": "1.0 from company"}


def test_a_mirror_that_refuses_does_not_let_the_vendors_package_in(publish, install, env, tmp_path):
    vendor = publish("vendor", f"torch {TORCH} helper", "helper 50.0")
    configure(tmp_path, "pip", default=publish("company", absent=403).index)
    profile = f'name = "cpu"\n[install]\nhost-only = true\nindexes = [{{ url = "{vendor.index}" }}]'
    error = install("torch", "--sdk", put(tmp_path, "cpu.toml", profile), status=2).stderr
    assert "answered 403, so it may have a helper of its own" in error
    assert env.versions() == {}


def test_a_limit_by_url_on_a_part_of_the_set(publish, install, env, tmp_path, monkeypatch):
    vendor = publish("vendor", f"torch {TORCH}", "addon 2.0 torch")
    [ours] = publish("company", "addon 1.0 torch").wheels.iterdir()
    monkeypatch.setenv("UV_CONSTRAINT", str(put(tmp_path, "ours.txt", f"addon @ {ours.as_uri()}")))
    words = ["torch", "addon", "--index-url", vendor.index]
    assert "pass its URL to --find-links" in install(*words, status=2).stderr
    install(*words, "--find-links", ours)
    assert origins(env) == {"addon": "1.0 from company"}


@both
@pytest.mark.parametrize(("named", "links"), [(["helper"], "folder"), (["helper"], "wheel"), ([], "wheel")])
def test_a_package_whose_file_was_named_is_not_displaced(
    publish, install, env, tmp_path, installer, named, links
):
    folder = publish("company", "helper 1.0").wheels
    configure(tmp_path, installer, default=publish("public", "helper 99.0").index)
    words = ["--index-url", publish("vendor", f"torch {TORCH} helper").index, "--installer", installer]
    install(
        "torch",
        *named,
        *words,
        "--lock",
        "pylock.toml",
        "-f",
        folder if links == "folder" else next(folder.iterdir()),
    )
    assert origins(env) == {"helper": "1.0 from company"}
    assert "helper-1.0" in (tmp_path / "pylock.toml").read_text()


def test_what_the_user_excludes_stays_out(publish, install, env, tmp_path):
    vendor = publish(
        "vendor", f"torch {TORCH} triton==3.5.1+cpu helper six", "triton 3.5.1+cpu", "helper 1.0"
    )
    settings = {"exclude-dependencies": ["triton"], "override-dependencies": ["six; os_name == 'plan9'"]}
    configure(tmp_path, "uv", **settings)
    install("torch", "--index-url", vendor.index)
    assert env.versions() == {"torch": TORCH, "helper": "1.0"}


@pytest.mark.parametrize(
    ("place", "text"),
    [("home/.pip/pip.conf", "[install]\ntarget = away"), ("uv.toml", '[pip]\nprefix = "away"')],
)
def test_a_setting_that_installs_elsewhere_stops_the_run(publish, install, env, tmp_path, place, text):
    put(tmp_path, place, text)
    let_pip_read_its_files()
    words = ["--index-url", publish("vendor", f"torch {TORCH}").index, "--installer"]
    error = install("torch", *words, "pip" if "pip.conf" in place else "uv", status=2).stderr
    assert f"in {tmp_path / place} would keep the set out" in error
    assert not (tmp_path / "away").exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"http-proxy": "PROXY"},
        {"http-proxy": "PROXY", "no-proxy": ["127.0.0.0/8"]},
        {"http-proxy": "PROXY", "NO_PROXY": "127.0.0.1"},
        {"https-proxy": "PROXY", "HTTP_PROXY": "PROXY"},
        {"no-proxy": ["127.0.0.1"], "HTTP_PROXY": "PROXY"},
        {"HTTP_PROXY": "PROXY", "http_proxy": "http://127.0.0.1:9"},
        {"ALL_PROXY": "PROXY", "NO_PROXY": "*"},
    ],
    ids=str,
)
def test_felloe_uses_a_proxy_where_uv_does(publish, serve, install, env, tmp_path, monkeypatch, settings):
    vendor, proxy = publish("vendor", f"torch {TORCH}"), serve()
    proxy.routes = {vendor.url + path: target for path, target in vendor.routes.items()}
    settings = {key: proxy.url if value == "PROXY" else value for key, value in settings.items()}
    put(tmp_path, "uv.toml", tomli_w.dumps({key: settings[key] for key in settings if "-" in key}))
    for name in settings:
        if "-" not in name:
            monkeypatch.setenv(name, settings[name])
    run("uv", "pip", "install", "--dry-run", "--python", env.python, "--default-index", vendor.index, "torch")
    used_by_uv = bool(proxy.hits), bool(vendor.hits)
    proxy.hits.clear()
    vendor.hits.clear()
    install("torch", "--index-url", vendor.index, "--installer", "uv", "--dry-run")
    assert (bool(proxy.hits), bool(vendor.hits)) == used_by_uv


def test_the_login_of_a_named_index_serves_the_same_address_when_typed(
    publish, install, env, tmp_path, monkeypatch
):
    vendor = publish("vendor", f"torch {TORCH}", login=LOGIN)
    put(tmp_path, "uv.toml", f'[[index]]\nname = "our-gpu"\nurl = "{vendor.index}"\nexplicit = true\n')
    assert "wants credentials" in install("torch", "--index-url", vendor.index, status=2).stderr
    monkeypatch.setenv("UV_INDEX_OUR_GPU_USERNAME", "builder")
    monkeypatch.setenv("UV_INDEX_OUR_GPU_PASSWORD", "made-up")
    install("torch", "--index-url", vendor.index)
    assert env.versions() == {"torch": TORCH}


def test_a_netrc_that_cannot_be_parsed_is_named(publish, install, tmp_path):
    vendor = publish("vendor", f"torch {TORCH}", login=LOGIN)
    put(
        tmp_path,
        "home/.netrc",
        "machine 127.0.0.1 login builder password made-up\nmachine b password two words\n",
    )
    error = install("torch", "--index-url", vendor.index, status=2).stderr
    assert ".netrc has a word near line" in error and "words" not in error
