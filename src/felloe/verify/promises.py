"""Does a wheel keep the promise of its platform tag?"""

from collections.abc import Iterator

from felloe.binary import Elf, Pe
from felloe.findings import Finding, Severity
from felloe.platforms.linux.platform_tag import obstacles, widest_earned
from felloe.platforms.linux.policy import policy_for
from felloe.wheel import Plan


def check_platform_tag(plan: Plan) -> Iterator[Finding]:
    yield from _check_architecture(plan)
    if plan.name.system != "linux":
        return
    promised = [policy for tag in plan.name.platforms if (policy := policy_for(tag, plan.target[1]))]
    # Within a family, the widest tag implies the others.
    widest = {
        policy.family: policy for policy in sorted(promised, key=lambda policy: policy.version, reverse=True)
    }
    for policy in widest.values():
        found = obstacles(plan, policy)
        earned = widest_earned(plan, ["isa-level"])[0] if found else None
        for code, path, message in found:
            hint = "build on an older system" + (f", or retag it {earned.tag}" if earned else "")
            severity: Severity = "error"
            if code == "isa-level":
                # The distributions that manylinux_2_34 stands for are themselves built for x86-64-v2.
                is_usual = policy.version >= (2, 34) and plan.host_elf_files()[path].isa_level == 2
                severity = "warning" if is_usual else "error"
                hint = "build for the x86-64 baseline, and choose faster code at run time"
            yield Finding(code, severity, path, f"{message}, which {policy.tag} does not promise", hint)


def _check_architecture(plan: Plan) -> Iterator[Finding]:
    if plan.name.system == "other":
        return
    extensions = {
        path: binary
        for path, entry in plan.entries.items()
        if isinstance(binary := entry.binary, Elf | Pe) and binary.is_dynamic and is_extension(path)
    }
    tag = ".".join(plan.name.platforms)
    fitting = any(
        (b.system, b.architecture) == (plan.name.system, plan.name.architecture) for b in extensions.values()
    )
    # Some wheels carry builds for several machines and choose one at run time.
    if (
        extensions
        and not fitting
        and (plan.target != (plan.name.system, plan.name.architecture) or not plan.host_binaries())
    ):
        path, binary = next(iter(extensions.items()))
        message = f"it is built for {binary.system} on {binary.architecture}, and the wheel is tagged {tag}"
        severity: Severity = "warning" if plan.name.system == "any" else "error"
        yield Finding(
            "wrong-architecture",
            severity,
            path,
            message,
            "tag the wheel for the machine that it was built for",
        )


def is_extension(path: str) -> bool:
    return path.endswith((".so", ".pyd"))
