"""Which Linux platform tags a plan has earned."""

from collections.abc import Collection, Iterator

from felloe.loader.policy import Obstacle, Policy, family_of, policies, policy_for
from felloe.wheel import Plan

# musl has no symbol versions, so nothing in a file shows that an older release would do.
_DEFAULT_MUSL = (1, 2)


def family(plan: Plan) -> str:
    """manylinux or musllinux: by the C library that the binaries use, else by the present tag."""
    used = {family_of(binary) for binary in plan.host_elf_files().values()} - {None}
    if used == {"musllinux"} or (len(used) != 1 and plan.name.platforms[0].startswith("musllinux")):
        return "musllinux"
    return "manylinux"


def system_policy(plan: Plan) -> Policy:
    """The policy whose libraries the plan may take from the system, whatever its tag."""
    kind = family(plan)
    return (policies(kind, plan.target[1]) or policies(kind, "x86_64"))[-1]


def obstacles(plan: Plan, policy: Policy, ignore: Collection[str] = ()) -> Iterator[Obstacle]:
    binaries = plan.host_elf_files()
    own = {path.rpartition("/")[2] for path in binaries}
    return (obstacle for obstacle in policy.obstacles(binaries, own) if obstacle.code not in ignore)


def widest_earned(plan: Plan, ignore: Collection[str] = ()) -> tuple[Policy | None, list[Obstacle]]:
    """The widest policy that the plan meets, and what keeps it from the next wider one."""
    candidates = policies(family(plan), plan.target[1])
    if candidates and candidates[0].family == "musllinux":
        present = policy_for(plan.name.platforms[0], plan.target[1])
        oldest = present.version if present and present.family == "musllinux" else _DEFAULT_MUSL
        candidates = tuple(policy for policy in candidates if policy.version >= oldest)
    earned = next((policy for policy in candidates if not any(obstacles(plan, policy, ignore))), None)
    wider = [policy for policy in candidates if earned is None or policy.version < earned.version]
    return earned, list(obstacles(plan, wider[-1], ignore)) if wider else []
