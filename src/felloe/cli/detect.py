"""`felloe detect`."""

from felloe.cli.invocation import Invocation, Operand
from felloe.cli.terminal import Terminal
from felloe.hardware import Gpu, detect
from felloe.install import DetectOptions, recommend

OPTIONS = DetectOptions
OPERANDS: list[Operand] = []
EXAMPLE = """\
felloe detect
felloe detect --sysroot /host --json"""


def run(invocation: Invocation[DetectOptions], terminal: Terminal) -> int:
    """List the GPUs, and say which build `felloe install` would look for."""
    options = invocation.options
    machine = detect(options.sysroot)
    advice = recommend(machine, sdk=options.sdk, channel=options.channel)
    findings = [*machine.findings, *advice.findings]
    for finding in findings:
        terminal.finding(finding)
    for number, gpu in enumerate(machine.gpus):
        terminal.line(f"GPU {number}: {gpu.vendor} {gpu.target or 'unknown'}  ({_details(gpu)})")
    if advice.sdk:
        gpus = f" for {', '.join(advice.gpus)}" if advice.gpus else ""
        terminal.line(f"felloe install would take the {advice.sdk} build{gpus} from {advice.index_url}")
    else:
        terminal.line("felloe install would choose no build by itself")
    for line in "\n".join(advice.reasons).splitlines():
        terminal.line(f"  {line}")
    build = {"sdk": advice.sdk, "gpus": advice.gpus, "index_url": advice.index_url, "reasons": advice.reasons}
    terminal.json({"system": machine.system, "gpus": machine.gpus, "build": build, "findings": findings})
    return 0


def _details(gpu: Gpu) -> str:
    details = [gpu.name] if gpu.name else []
    if gpu.integrated:
        details.append("integrated")
    if gpu.runs_as:
        details.append(f"runs as {gpu.runs_as}")
    if gpu.driver:
        details.append(f"driver {gpu.driver}")
    if not gpu.ready:
        details.append("no driver")
    if not gpu.visible:
        details.append("hidden")
    if gpu.source:
        details.append(f"from {gpu.source}")
    return ", ".join(details)
