"""Running code away from the SDK of the host."""

from felloe.cleanroom.loads import Load
from felloe.cleanroom.run import CodeToRun, Run, RunReport, run_in_clean_room

__all__ = ["CodeToRun", "Load", "Run", "RunReport", "run_in_clean_room"]
