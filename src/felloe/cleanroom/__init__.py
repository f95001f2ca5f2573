"""Running code away from the SDK of the host."""

from felloe.cleanroom.loads import Load
from felloe.cleanroom.run import Code, Run, RunReport, run_in_clean_room

__all__ = ["Code", "Load", "Run", "RunReport", "run_in_clean_room"]
