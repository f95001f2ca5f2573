"""Which Linux platform tags a plan has earned."""

from collections.abc import Collection

from felloe.binary import Elf
from felloe.platforms.linux.policy import Libc, Policy, libc_of, policies, policy_for
from felloe.platforms.linux.search import ElfLoader
from felloe.platforms.loader import Loaded
from felloe.platforms.platform import PolicyViolation
from felloe.platforms.site import Site
from felloe.wheel import Plan

# musl has no symbol versions, so nothing in a file shows that an older release would do.
_DEFAULT_MUSL = (1, 2)


def elf_files(plan: Plan) -> dict[str, Elf]:
    """Return the plan's libraries and programs, by path."""
    return {path: binary for path, binary in plan.host_binaries().items() if isinstance(binary, Elf)}


def plan_libc(plan: Plan) -> Libc:
    """Return the C library that a plan's binaries use, or else the one that its tag names."""
    used = {libc_of(binary, path) for path, binary in elf_files(plan).items()}
    known = [libc for libc in used if libc is not None]
    if len(known) == 1:
        return known[0]
    return Libc.of_tag(plan.name.platforms[0])


def newest_policy(libc: Libc, architecture: str) -> Policy:
    """Return the policy whose libraries a wheel may take from the system, whatever its tag."""
    return (policies(libc, architecture) or policies(libc, "x86_64"))[-1]


def violations(plan: Plan, policy: Policy) -> list[PolicyViolation]:
    """Return what keeps a plan from a policy."""
    return list(policy.violations(elf_files(plan), _answered_inside(plan)))


def most_compatible_policy(
    plan: Plan, unchecked: Collection[str] = ()
) -> tuple[Policy | None, list[PolicyViolation]]:
    """Return the most compatible policy that a plan meets, and what keeps it from the next one.

    Violations whose codes are in `unchecked` do not count.
    """
    binaries, inside = elf_files(plan), _answered_inside(plan)
    held_back_by: list[PolicyViolation] = []
    for policy in _candidates(plan):
        found = [each for each in policy.violations(binaries, inside) if each.code not in unchecked]
        if not found:
            return policy, held_back_by
        held_back_by = found
    return None, held_back_by


def _candidates(plan: Plan) -> list[Policy]:
    libc, architecture = plan_libc(plan), plan.target.architecture
    if libc is Libc.GLIBC:
        return list(policies(libc, architecture))
    present = policy_for(plan.name.platforms[0], architecture)
    oldest = present.version if present and present.libc is Libc.MUSL else _DEFAULT_MUSL
    return [policy for policy in policies(libc, architecture) if policy.version >= oldest]


def _answered_inside(plan: Plan) -> set[tuple[str, str]]:
    """Return each file and system library's name for which the loader finds the wheel's own copy."""
    libc = plan_libc(plan)
    policy = newest_policy(libc, plan.target.architecture)
    if not any(policy.provides(path.rpartition("/")[2]) for path in plan.host_binaries()):
        return set()
    site = Site([plan])
    loader = ElfLoader(site, musl=libc is Libc.MUSL)
    answered = set()
    for root in site.binaries.values():
        for needer, name, found in loader.load(Loaded.as_root(root)):
            if found:
                answered.add((site.binaries[needer.node.location].path, name))
    return answered
