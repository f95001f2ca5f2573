"""The CycloneDX document (PEP 770) that lists what was bundled."""

import json
from typing import Any
from urllib.parse import quote

import felloe
from felloe.errors import Error
from felloe.wheel import Plan


def sbom_path(plan: Plan) -> str:
    """Return the path of felloe's document in a plan, whether or not the plan has one."""
    return f"{plan.dist_info}/sboms/felloe.cdx.json"


def with_true_sbom(plan: Plan) -> Plan:
    """Bring an earlier run's document up to date with the plan's version and files."""
    path = sbom_path(plan)
    if path not in plan.entries:
        return plan
    return plan.with_file(path, sbom_document(plan, listed_components(plan)), "lists what was bundled")


def listed_components(plan: Plan) -> dict[str, Any]:
    """Return the components that an earlier run listed and the plan still holds, by their present path."""
    path = sbom_path(plan)
    if path not in plan.entries:
        return {}
    try:
        listed = {each["bom-ref"]: each for each in json.loads(plan.entries[path].read())["components"]}
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise Error(
            f"{path} is not the SBOM that felloe wrote", "start from the wheel as it was built"
        ) from error
    components = {}
    for present, entry in plan.entries.items():
        former = entry.origin or present
        if former in listed:
            components[present] = listed[former] | {"bom-ref": present}
    return components


def sbom_document(plan: Plan, components: dict[str, Any]) -> bytes:
    """Return the document for a plan. `components` are CycloneDX components, by their path in the wheel."""
    name = plan.name
    purl = f"pkg:pypi/{name.project}@{quote(str(name.version))}"
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "tools": {
                "components": [{"type": "application", "name": "felloe", "version": felloe.__version__}]
            },
            "component": {
                "type": "library",
                "bom-ref": purl,
                "name": name.project,
                "version": str(name.version),
                "purl": purl,
            },
        },
        "components": [components[reference] for reference in sorted(components)],
        "dependencies": [{"ref": purl, "dependsOn": sorted(components)}],
    }
    return json.dumps(document, indent=1).encode() + b"\n"
