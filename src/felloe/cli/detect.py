"""felloe detect"""

import argparse

from felloe.cli.terminal import Terminal

EXAMPLE = """\
felloe detect
felloe detect --sysroot /host --json"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sysroot", metavar="DIR", help="read another root's sys and proc, and run no tool")
    parser.add_argument("--sdk", metavar="PROFILE", help="say what would be chosen from this profile")
    parser.add_argument("--channel", metavar="NAME", help="say what would be chosen from this channel")


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    from felloe.hardware import detect
    from felloe.install import recommend

    machine = detect(args.sysroot)
    advice = recommend(machine, sdk=args.sdk, channel=args.channel)
    findings = [*machine.findings, *advice.findings]
    for finding in findings:
        terminal.finding(finding)
    for number, gpu in enumerate(machine.gpus):
        facts = {
            gpu.name: gpu.name,
            "integrated": gpu.integrated,
            f"driver {gpu.driver}": gpu.driver,
            "no driver": not gpu.ready,
            "hidden": not gpu.visible,
            f"from {gpu.source}": gpu.source,
        }
        details = ", ".join(text for text, holds in facts.items() if holds)
        terminal.line(f"GPU {number}: {gpu.vendor} {gpu.target or 'unknown'}  ({details})")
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
