"""The facts of a library that was not read, and that is taken to be what its users need."""

from collections.abc import Sequence

from felloe.binary import Elf, HostBinary, Pe, System, Target


def stand_in(target: Target, name: str, needed: tuple[str, ...], users: Sequence[HostBinary]) -> HostBinary:
    """Describe a Linux or Windows library that needs `needed`, and that finds the libraries beside it."""
    if target.system is System.WINDOWS:
        return Pe(
            architecture=target.architecture,
            role="library",
            needed=needed,
            delayed=(),
            forwarded=(),
            signed=False,
            load_flags=0,
            linker_version=(0, 0),
        )
    versions = [user.version_needs.get(name, ()) for user in users if isinstance(user, Elf)]
    return Elf(
        architecture=target.architecture,
        role="library",
        soname=name,
        needed=needed,
        runpath=("$ORIGIN",),
        version_definitions=frozenset().union(*versions),
    )
