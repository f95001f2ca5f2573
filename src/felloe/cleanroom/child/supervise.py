"""Runs one command, sees every path that its process tree uses, and leaves no process behind.

A seccomp filter stops each call that takes a path, and this process lets it go on or answers that there is
no such file. It is a process of its own, with only the standard library, so that it can adopt the orphans.
Its arguments are the JSON file that `watcher.py` wrote, and the one to write. It ends the command when its
standard input closes.
"""

import array
import ctypes
import errno
import fcntl
import json
import os
import re
import select
import signal
import socket
import stat
import struct
import sys
import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn


class Call(NamedTuple):
    """A system call that takes a path, and the positions of its arguments."""

    action: str
    path: int
    folder: int | None = None
    open_flags: int | None = None
    # With AT_EMPTY_PATH there, the call is about a file that is open already.
    at_flags: int | None = None


class Processor(NamedTuple):
    """The numbers that differ from one processor to the next."""

    audit_code: int
    seccomp: int
    calls: dict[int, Call]


_OPENAT = Call("open", 1, 0, open_flags=2)
_ACCESSAT = Call("look", 1, 0)
_STATAT = Call("look", 1, 0, at_flags=3)
_STATX = Call("look", 1, 0, at_flags=2)
_EXECVE, _EXECVEAT = Call("run", 0), Call("run", 1, 0, at_flags=4)
# openat2 and faccessat2 have one number everywhere.
_NEWER_CALLS = {437: Call("open", 1, 0), 439: _ACCESSAT}
_ONLY_ON_X86 = {2: Call("open", 0, open_flags=1), 4: Call("look", 0), 6: Call("look", 0), 21: Call("look", 0)}
_X86_CALLS = {257: _OPENAT, 269: _ACCESSAT, 262: _STATAT, 332: _STATX, 59: _EXECVE, 322: _EXECVEAT}
_ARM_CALLS = {56: _OPENAT, 48: _ACCESSAT, 79: _STATAT, 291: _STATX, 221: _EXECVE, 281: _EXECVEAT}
PROCESSORS = {
    "x86_64": Processor(0xC000003E, 317, _X86_CALLS | _ONLY_ON_X86 | _NEWER_CALLS),
    "aarch64": Processor(0xC00000B7, 277, _ARM_CALLS | _NEWER_CALLS),
}

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 3, 1 << 5
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE, _WAKE_ON_SAME_CORE = 1, 1
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_SET, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_AT_FDCWD, _AT_EMPTY_PATH = -100 & 0xFFFFFFFF, 0x1000
# The id, the thread, the call's number, the processor and six arguments.
_NOTIFICATION = struct.Struct("QI4xiI8x6Q")
_RESPONSE = struct.Struct("QqiI")
_INSTRUCTION = struct.Struct("HBBI")
_FIRST_KERNEL = (5, 5)
_LONGEST_PATH = 4096
_KERNEL_FOLDERS = ("/proc/", "/sys/", "/dev/")
# glibc keeps dlopen's arguments on the stack: the name's address, then the mode with its top bit set.
_NOLOAD_ARGUMENTS = re.compile(rb"(?<=.{8})[\x05\x06\x0d\x0e][\x00\x01\x10\x11]\x00\x80", re.DOTALL)
_STACK_READ = 16384

_libc = ctypes.CDLL(None, use_errno=True)


def make_filter(processor: Processor) -> bytes:
    """Return the BPF program that stops the calls with a path, and every call of another processor's."""
    program = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 1, 0, processor.audit_code), (_RETURN, 0, 0, _NOTIFY)]
    program.append((_LOAD, 0, 0, 0))
    for number, call in processor.calls.items():
        verdict = [(_RETURN, 0, 0, _NOTIFY)]
        if call.at_flags is not None:
            test = [(_LOAD, 0, 0, 16 + 8 * call.at_flags), (_JUMP_IF_SET, 0, 1, _AT_EMPTY_PATH)]
            verdict = [*test, (_RETURN, 0, 0, _ALLOW), *verdict]
        program += [(_JUMP_IF_EQUAL, 0, len(verdict), number), *verdict]
    program.append((_RETURN, 0, 0, _ALLOW))
    return b"".join(_INSTRUCTION.pack(*instruction) for instruction in program)


def install_filter() -> int:
    """Filter this process's calls, and return the descriptor that announces them. Raises OSError."""
    system = os.uname()
    if system.machine not in PROCESSORS:
        raise OSError(0, f"felloe does not know the system calls of {system.machine}")
    if tuple(map(int, re.findall(r"\d+", system.release)[:2])) < _FIRST_KERNEL:
        raise OSError(0, f"it takes Linux 5.5, and this is {system.release}")
    processor = PROCESSORS[system.machine]
    program = make_filter(processor)
    buffer = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // _INSTRUCTION.size, ctypes.addressof(buffer))
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    # From Linux 5.19, a signal need not interrupt a call that is being looked at.
    for flags in (_NEW_LISTENER | _WAIT_KILLABLE, _NEW_LISTENER):
        listener: int = _libc.syscall(
            *map(ctypes.c_long, (processor.seccomp, _SET_MODE_FILTER, flags)), header
        )
        if listener >= 0:
            return listener
    raise OSError(0, f"the kernel refused a seccomp listener: {os.strerror(ctypes.get_errno())}")


def _prctl(option: int, value: int) -> None:
    _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


class View:
    """The part of this machine that the command is meant to see."""

    def __init__(self, shown: list[str], hidden: list[str], start: int) -> None:
        paths = {*shown, *map(os.path.realpath, shown)}
        self._folders = (*_KERNEL_FOLDERS, *(f"{path}/" for path in paths if os.path.isdir(path)))
        self._hidden = tuple(f"{path}/" for path in hidden)
        self._spared = tuple(folder for folder in self._folders if folder.startswith(self._hidden))
        self._paths = {"/", "/proc", "/sys", "/dev", "/tmp"}
        for path in paths:
            while path not in self._paths:
                self._paths.add(path)
                path = os.path.dirname(path)
        self._start = start

    def state_of(self, path: str) -> str:
        """Return `shown`, `absent`, or `host` for a file of this machine that is outside the view."""
        if self._shows(os.path.normpath(path)):
            return "shown"
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return "absent"
        real = os.path.realpath(path)
        is_the_runs_own = status.st_ctime_ns >= self._start and real.startswith(("/tmp/", "/var/tmp/"))
        if is_the_runs_own and stat.S_ISDIR(status.st_mode):
            # Another process may have changed an older folder meanwhile.
            is_the_runs_own = all(each.stat().st_ctime_ns >= self._start for each in os.scandir(real))
        return "shown" if is_the_runs_own or self._shows(real) else "host"

    def _shows(self, path: str) -> bool:
        folders = self._spared if path.startswith(self._hidden) else self._folders
        return path in self._paths or path.startswith(folders)


class Watcher:
    """Answers the stopped calls, and notes each path once for each action."""

    def __init__(self, job: dict[str, Any], start: int) -> None:
        self._view = View(job["shown"], job["hidden"], start)
        self._hides = job["hides"]
        # What a sandbox does before it starts this program is its own affair.
        self._awaited = job["first_program"]
        self.accesses: dict[tuple[str, str, str], None] = {}
        self.probes: set[str] = set()
        self.unread: set[str] = set()

    def serve(self, listener: int) -> None:
        """Answer calls until this process ends."""
        processor = PROCESSORS[os.uname().machine]
        _libc.ioctl(listener, ctypes.c_ulong(_SET_FLAGS), ctypes.c_ulong(_WAKE_ON_SAME_CORE))
        empty = bytes(_NOTIFICATION.size)
        while True:
            try:
                notification = fcntl.ioctl(listener, _RECEIVE, empty)
            except OSError:
                # The caller was interrupted, or no process is left.
                time.sleep(0.001)
                continue
            key, thread, number, audit_code, *arguments = _NOTIFICATION.unpack(notification)
            is_hidden = False
            try:
                if audit_code != processor.audit_code:
                    raise PermissionError
                is_hidden = self._note(thread, processor.calls[number], arguments)
            except PermissionError:
                self.unread.add(_program_of(thread))
            except (OSError, OverflowError):
                # The thread has ended, or its pointer is bad, which the kernel will tell it.
                pass
            response = (key, 0, -errno.ENOENT, 0) if is_hidden else (key, 0, 0, _CONTINUE)
            _libc.ioctl(listener, ctypes.c_ulong(_SEND), _RESPONSE.pack(*response))

    def _note(self, thread: int, call: Call, arguments: list[int]) -> bool:
        """Record one call, and return whether its file is to be hidden."""
        path = _text_at(thread, arguments[call.path])
        if not path:
            return False
        if path[0] != "/":
            folder = _AT_FDCWD if call.folder is None else arguments[call.folder] & 0xFFFFFFFF
            link = "cwd" if folder == _AT_FDCWD else f"fd/{folder}"
            path = f"{os.readlink(f'/proc/{thread}/{link}')}/{path}"
        if self._awaited:
            if (call.action, path) == ("run", self._awaited):
                self._awaited = ""
            return False
        action = call.action
        if call.open_flags is not None:
            action = _action_of(arguments[call.open_flags])
        if action == "open" and ".so" in path and _is_probe(thread, os.path.basename(path)):
            self.probes.add(os.path.basename(path))
        state = self._view.state_of(path)
        self.accesses[path, action, state] = None
        return bool(self._hides and state == "host")


def _action_of(flags: int) -> str:
    if flags & os.O_PATH:
        return "look"
    if flags & os.O_TRUNC or flags & os.O_ACCMODE == os.O_WRONLY:
        return "write"
    return "list" if flags & os.O_DIRECTORY else "open"


def _read_memory(thread: int, address: int, size: int) -> bytes:
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, size, address)
    finally:
        os.close(memory)


def _text_at(thread: int, address: int) -> str:
    text, ended, _ = _read_memory(thread, address, 256).partition(b"\0")
    if not ended:
        text = _read_memory(thread, address, _LONGEST_PATH).partition(b"\0")[0]
    return os.fsdecode(text)


def _program_of(thread: int) -> str:
    try:
        return os.readlink(f"/proc/{thread}/exe")
    except OSError:
        return "a program that hides its memory"


def _is_probe(thread: int, name: str) -> bool:
    """Return whether the loader looks for a library under RTLD_NOLOAD, which its own log does not show."""
    stack = b""
    with suppress(OSError, IndexError):
        stack = _read_memory(thread, _stack_pointer(thread), _STACK_READ)
    for mode in _NOLOAD_ARGUMENTS.finditer(stack):
        (address,) = struct.unpack_from("Q", stack, mode.start() - 8)
        # The same mode may lie there after something that is no address.
        with suppress(OSError, OverflowError):
            if os.path.basename(_text_at(thread, address)) == name:
                return True
    return False


def _stack_pointer(thread: int) -> int:
    for _ in range(1000):
        with open(f"/proc/{thread}/syscall", "rb") as file:
            registers = file.read().split()
        # It says "running" until the thread has gone to sleep.
        if len(registers) > 2:
            break
        time.sleep(0.0001)
    return int(registers[-2], 16)


def become_command(job: dict[str, Any], channel: socket.socket) -> NoReturn:
    """In the child: hand the listener, or the reason why there is none, to the parent, and start."""
    try:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.setsid()
        os.chdir(job["folder"])
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        try:
            descriptors = array.array("i", [install_filter()])
            channel.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)])
            os.close(descriptors[0])
        except OSError as error:
            channel.send(str(error.strerror).encode())
        os.execve(job["command"][0], job["command"], job["variables"])
    except (OSError, ValueError) as error:
        os.write(2, f"{job['command'][0]} did not start: {error}\n".encode(errors="replace"))
    finally:
        os._exit(127)


def wait_for(child: int, wake_up: int, timeout: float) -> int | None:
    """Return the child's exit status, or None once the time is up or standard input has closed."""
    deadline = time.monotonic() + timeout
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            return os.waitstatus_to_exitcode(status)
        if pid == 0:
            ready, _, _ = select.select([0, wake_up], [], [], min(max(0, deadline - time.monotonic()), 3600))
            if 0 in ready or time.monotonic() >= deadline:
                return None
            if ready and set(os.read(wake_up, 4096)) != {signal.SIGCHLD}:
                return None


def end_descendants() -> None:
    """Kill every child, and then the orphans that this leaves, until there is none."""
    while True:
        for pid in filter(str.isdigit, os.listdir("/proc")):
            try:
                with open(f"/proc/{pid}/stat", "rb") as file:
                    parent = int(file.read().rpartition(b")")[2].split()[1])
                if parent == os.getpid():
                    os.kill(int(pid), signal.SIGKILL)
            except (OSError, IndexError):
                continue
        try:
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return


def main(job_file: str, report_file: str) -> None:
    """Run the job, and write what happened."""
    with open(job_file, encoding="utf-8") as file:
        job = json.load(file)
    watcher = Watcher(job, os.stat(job_file).st_ctime_ns)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    wake_up, signals = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(signals, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    ours, theirs = socket.socketpair()
    child = os.fork()
    if child == 0:
        become_command(job, theirs)
    try:
        theirs.close()
        message, descriptors, _, _ = socket.recv_fds(ours, 4096, 1)
        if descriptors:
            threading.Thread(target=watcher.serve, args=descriptors, daemon=True).start()
        status = wait_for(child, wake_up, job["timeout"])
    finally:
        end_descendants()
    report = {
        "status": status,
        "refusal": "" if descriptors else message.decode(),
        "accesses": list(watcher.accesses),
        "probes": sorted(watcher.probes),
        "unread": sorted(watcher.unread),
    }
    with open(report_file, "w", encoding="utf-8") as file:
        json.dump(report, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
