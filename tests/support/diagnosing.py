"""Diagnosing an environment in this process, running its remedies, and asking its Python for the truth."""

import shlex

import felloe
from support.commands import run
from support.verifying import MINOR


def diagnosed(python, **options):
    return felloe.verify_environment(python, felloe.VerifyOptions(**options))


def verdicts(python, **options):
    return [(finding.severity, finding.code) for finding in diagnosed(python, **options).findings]


def commands(verification):
    """The remedies that are no comments."""
    return [line for line in verification.environment.remedies if not line.startswith("#")]


def import_error(python, module, **options):
    """The last line that Python prints when an import fails; or ""."""
    outcome = run(python, "-c", f"import {module}", status=None, **options)
    return outcome.stderr.strip().rpartition("\n")[2] or "it crashed" if outcome.status else ""


def packages(python):
    return python.parents[1] / f"lib/python3.{MINOR}/site-packages"


def pasted(python, verification, module=None):
    """A script that is the remedies as they are printed, and then an import."""
    assert commands(verification), verification
    lines = ["set -e", *verification.environment.remedies]
    if module:
        lines.append(shlex.join([str(python), "-c", f"import {module}"]))
    return "\n".join(lines)


def mend(python, module=None, wheels=None, **options):
    """Paste the remedies into a shell, and import `module` there. The installers see only `wheels`."""
    offline = {"UV_OFFLINE": 1, "PIP_NO_INDEX": 1}
    if wheels:
        offline |= {"UV_FIND_LINKS": wheels, "PIP_FIND_LINKS": wheels}
    run("sh", "-c", pasted(python, diagnosed(python, **options), module), env=offline)
