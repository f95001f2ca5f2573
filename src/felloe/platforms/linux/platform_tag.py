"""Which Linux platform tags a plan has earned."""

from collections.abc import Collection, Iterator

from felloe.platforms.linux.policy import Obstacle, Policy, family_of, policies, policy_for
from felloe.platforms.linux.search import Loaded, Loader
from felloe.platforms.site import Site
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


def obstacles(plan: Plan, policy: Policy, ignore: Collection[str] = ()) -> list[Obstacle]:
    found = policy.obstacles(plan.host_elf_files(), _answered_inside(plan))
    return [obstacle for obstacle in found if obstacle.code not in ignore]


def _answered_inside(plan: Plan) -> set[tuple[str, str]]:
    """Each file and system library's name for which the loader finds the wheel's own copy."""
    policy = system_policy(plan)
    if not any(policy.provides(path.rpartition("/")[2]) for path in plan.host_binaries()):
        return set()
    site = Site([plan])
    loader = Loader(lookup=site.lookup, musl=policy.family == "musllinux")
    roots = (Loaded(location, location, binary) for location, (_, binary) in site.binaries.items())
    edges = (edge for root in roots for edge in loader.load(root) if edge.found)
    return {(site.binaries[edge.needer.key][0].path, edge.name) for edge in edges}


def widest_earned(plan: Plan, ignore: Collection[str] = ()) -> tuple[Policy | None, list[Obstacle]]:
    """The widest policy that the plan meets, and what keeps it from the next wider one."""
    candidates = policies(family(plan), plan.target[1])
    if candidates and candidates[0].family == "musllinux":
        present = policy_for(plan.name.platforms[0], plan.target[1])
        oldest = present.version if present and present.family == "musllinux" else _DEFAULT_MUSL
        candidates = tuple(policy for policy in candidates if policy.version >= oldest)
    binaries, inside = plan.host_elf_files(), _answered_inside(plan)

    def against(policy: Policy) -> Iterator[Obstacle]:
        return (obstacle for obstacle in policy.obstacles(binaries, inside) if obstacle.code not in ignore)

    earned = next((policy for policy in candidates if next(against(policy), None) is None), None)
    wider = [policy for policy in candidates if earned is None or policy.version < earned.version]
    return earned, list(against(wider[-1])) if wider else []
