"""Running code under a watcher, with this machine's SDK in sight or hidden."""

from felloe.cleanroom.host_files import beyond_the_loader, report_unwatched
from felloe.cleanroom.in_place import report_in_place, run_in_place
from felloe.cleanroom.installing import check_fits
from felloe.cleanroom.loads import Load, LoaderRequest
from felloe.cleanroom.room import CodeToRun, Observation, Room, interpreter_for, open_room
from felloe.cleanroom.run import Run, RunReport, report_outcome, run_in_clean_room
from felloe.cleanroom.view import HostView, host_view
from felloe.cleanroom.watcher import Access

__all__ = [
    "Access",
    "CodeToRun",
    "HostView",
    "Load",
    "LoaderRequest",
    "Observation",
    "Room",
    "Run",
    "RunReport",
    "beyond_the_loader",
    "check_fits",
    "host_view",
    "interpreter_for",
    "open_room",
    "report_in_place",
    "report_outcome",
    "report_unwatched",
    "run_in_clean_room",
    "run_in_place",
]
