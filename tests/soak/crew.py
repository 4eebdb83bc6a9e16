"""Callers and kernel hosts as forked processes, which can be killed, stopped and started again.

Note [Excuses]: a call may fail only if it needs a host, a host was away at some time during it, and
the error is one that this explains. Any other error is a fault, as a wrong answer is. No deadline
ends a call unless it asked for one, so a call that is lost shows as a caller that never moves on.
"""

import contextlib
import ctypes
import mmap
import os
import random
import resource
import signal
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn, Self

from harness import Code, RpcError
from harness.agents import agent_command
from harness.grpc_peer import messages
from soak.rig import WIRES, Fault, Subject, wait_until
from soak.work import HOSTS, Caller, host_relay

HOST_IS_AWAY = {Code.UNAVAILABLE, Code.NOT_FOUND, Code.UNIMPLEMENTED}
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


def shared_counters(count: int) -> memoryview:
    return memoryview(mmap.mmap(-1, 8 * count)).cast("q")


def cpu_seconds() -> float:
    """Of this process, and of the children that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Tally:
    """Counters that a member's processes write, one after another, and the parent reads."""

    def __init__(self) -> None:
        self.right, self.excused, self.connections = (shared_counters(1) for _ in range(3))

    def steps(self) -> int:
        return self.right[0] + self.excused[0]


@dataclass
class Member:
    name: str
    """A host's namespace, or a caller's wire."""
    is_host: bool
    tally: Tally
    pid: int = 0
    """It leads a process group. 0 while there is none."""
    stopped: bool = False

    def __str__(self) -> str:
        return f"the {self.name} {'host' if self.is_host else 'caller'} (process {self.pid})"


class Crew:
    """`callers` for each wire, and every host. `busy` is the share of a core for each caller."""

    def __init__(self, daemon: Subject, chance: random.Random, callers: int, busy: float = 1):
        self._daemon = daemon
        self._chance = chance
        self._busy = busy
        self._outages = shared_counters(1)  # odd while a host is away
        self.hosts = [Member(name, True, Tally()) for name in HOSTS]
        self.callers = [Member(wire, False, Tally()) for _ in range(callers) for wire in WIRES]
        self.members = self.hosts + self.callers
        messages()  # once, for all children
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        held = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        for member in reversed(self.members):
            self.kill(member)
        signal.pthread_sigmask(signal.SIG_SETMASK, held)

    def total(self, counter: Callable[[Tally], memoryview]) -> int:
        return sum(counter(caller.tally)[0] for caller in self.callers)

    def kill(self, member: Member) -> None:
        if not member.pid:
            return
        if member.is_host:
            self._outages[0] |= 1
        os.killpg(member.pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.waitpid(-member.pid, 0)
        member.pid, member.stopped = 0, False

    def stop(self, member: Member) -> None:
        os.killpg(member.pid, signal.SIGSTOP)
        member.stopped = True

    def revive(self, member: Member) -> None:
        """Continues or starts it, whichever it needs."""
        if member.stopped:
            os.killpg(member.pid, signal.SIGCONT)
            member.stopped = False
        elif not member.pid and member.is_host:
            self._await(lambda: not self._is_served(member), f"{member.name}::relay outlives it")
            self._start(member, self._host)
            self._await(lambda: self._is_served(member), f"{member} does not start")
            if all(host.pid for host in self.hosts):
                self._outages[0] += self._outages[0] % 2
        elif not member.pid:
            self._start(member, self._call)

    def settle(self) -> None:
        """Revives all, and waits until each caller has finished the step that it is in."""
        for member in self.members:
            self.revive(member)
        waiting = [(caller, caller.tally.steps()) for caller in self.callers]
        for caller, steps in waiting:
            self._await_step(caller, steps)

    def check(self) -> None:
        """A member that ends by itself has found a fault, and has printed it."""
        if self._daemon.process.poll() is not None:
            raise Fault("the daemon exited")
        for member in self.members:
            if member.pid and os.waitid(os.P_PID, member.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                raise Fault(f"{member} failed")

    def _await_step(self, caller: Member, steps: int) -> None:
        self._await(lambda: caller.tally.steps() > steps, f"a call of {caller} hangs")

    def _await(self, holds: Callable[[], bool], otherwise: str) -> None:
        def checked() -> bool:
            self.check()
            return holds()

        if not wait_until(checked):
            raise Fault(otherwise)

    def _is_served(self, host: Member) -> bool:
        try:
            table = self._daemon.observer.ask("table", op=f"{host.name}::relay")
        except RpcError as error:
            if error.code != Code.NOT_FOUND:
                raise
            return False
        return bool(table["CPU"]["kind"] == "kernel")

    def _start(self, member: Member, run: Callable[[Member, random.Random], NoReturn]) -> None:
        chance = random.Random(self._chance.getrandbits(64))
        parent = os.getpid()
        held = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        member.pid = os.fork()
        if member.pid:
            with contextlib.suppress(PermissionError):  # it has done so itself, and gone on to exec
                os.setpgid(member.pid, 0)
            signal.pthread_sigmask(signal.SIG_SETMASK, held)
            return
        try:
            os.setpgid(0, 0)
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() == parent:
                run(member, chance)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    # In a child

    def _host(self, member: Member, _: random.Random) -> NoReturn:
        if member.name == "c":
            never_ends, kept_open = os.pipe()
            os.set_inheritable(kept_open, True)
            os.dup2(never_ends, 0)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            command = agent_command("c", self._daemon.socket, "host")
            os.execvp(command[0], command)
        peer = WIRES[member.name](self._daemon.socket)
        host_relay(peer, member.name)
        raise Fault(f"an invoke of no kernel: {peer.next_invoke().fields}")

    def _call(self, member: Member, chance: random.Random) -> NoReturn:
        while True:
            with WIRES[member.name](self._daemon.socket) as peer:
                member.tally.connections[0] += 1
                caller = Caller(peer, self._daemon.socket, chance)
                peer.ask("allocate", id=100, dtype="float32", shape=[1000])  # left for the daemon
                for step in chance.choices(caller.local + caller.remote, k=chance.randint(1, 60)):
                    began, spent = time.monotonic(), cpu_seconds()
                    self._take(step, step in caller.remote, member.tally)
                    due = began + (cpu_seconds() - spent) / self._busy
                    time.sleep(max(0, due - time.monotonic()))

    def _take(self, step: Callable[[], None], needs_host: bool, tally: Tally) -> None:
        """See Note [Excuses]."""
        outages = self._outages[0]
        try:
            step()
        except RpcError as error:
            was_away = outages % 2 or outages != self._outages[0]
            if not (needs_host and was_away and error.code in HOST_IS_AWAY):
                raise
            tally.excused[0] += 1
        else:
            tally.right[0] += 1
