"""Opens a socket to a daemon that may be trusted with requests, and reads the token for TCP."""

import contextlib
import os
import pwd
import re
import socket
import struct
import time
from pathlib import Path

from ._errors import InvalidArgument, PermissionDenied, Unauthenticated, Unavailable

_TCP_PREFIX = "tcp://"
_TCP_ADDRESS = re.compile(r"tcp://(?:([\w.-]{1,255})|\[([\w.:%-]{1,255})\]):(\d{1,5})", re.ASCII)
_SEND_BYTES = 1 << 20  # room for the writes that a transfer has in flight
_RETRY_SECONDS = 0.01
_LEAST_TOKEN, _MOST_TOKEN, _MOST_FILE = 16, 1024, 4096

_TCP_OPTIONS = (
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    # A peer that has vanished is noticed after a minute of quiet.
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 6),
)


def is_tcp(address: str) -> bool:
    return address.startswith(_TCP_PREFIX)


def _split(address: str) -> tuple[str, int]:
    parts = _TCP_ADDRESS.fullmatch(address)
    if not parts or not 0 < int(parts[3]) < 2**16:
        # It is not quoted, since a token may have been put in it.
        raise InvalidArgument("a TCP address must be tcp://HOST:PORT, with a port from 1 to 65535")
    return parts[1] or parts[2], int(parts[3])


# The token


class Token:
    """Keeps its text out of the variables that a traceback or a debugger prints."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            with Path(path).open("rb") as file:
                self._data = file.read(_MOST_FILE + 1)
            fault = self._trim()
        except OSError as error:
            fault = error.strerror or "it cannot be read"
        if fault:
            raise InvalidArgument(f"the token file {os.fspath(path)}: {fault}")

    def _trim(self) -> str | None:
        """Leaves only the token, or says what is wrong."""
        if len(self._data) > _MOST_FILE:
            return f"it is longer than {_MOST_FILE} bytes"
        if self._data.startswith((b"\xff\xfe", b"\xfe\xff")) or 0 in self._data:
            return "it is UTF-16 or binary; save it as ASCII"
        text = self._data = self._data.removeprefix(b"\xef\xbb\xbf").strip()
        if not text:
            return "it is empty"
        if b"\n" in text or b"\r" in text:
            return "it has more than one line"
        if odd := re.search(rb"[^!-~]", text):
            return f"character {odd.end()} of the token is a space, or not printable ASCII"
        if not _LEAST_TOKEN <= len(text) <= _MOST_TOKEN:
            span = f"{_LEAST_TOKEN} to {_MOST_TOKEN}"
            return f"the token must have {span} characters, not {len(text)}"
        return None

    def reveal(self) -> str:
        return self._data.decode()


def token_for(address: str, file: str | os.PathLike[str] | None) -> Token | None:
    if not is_tcp(address):
        return None
    _split(address)
    if file is None and not (file := os.environ.get("OPD_TOKEN_FILE")):
        raise Unauthenticated(
            f"{address} needs a token: name its file in OPD_TOKEN_FILE, or as token_file"
        )
    return Token(file)


# The socket


def silent(address: str) -> Unavailable:
    return Unavailable(f"the daemon at {address} does not answer")


def dial(address: str, deadline: float) -> socket.socket:
    """Gives a socket that never blocks and has sent nothing. `deadline` is of time.monotonic."""
    try:
        return (_dial_tcp if is_tcp(address) else _dial_local)(address, deadline)
    except TimeoutError:
        raise silent(address) from None
    except (OSError, UnicodeError) as error:
        if is_tcp(address):
            hint = "a daemon listens on TCP only with --tcp"
        elif isinstance(error, PermissionError):
            raise PermissionDenied(
                f"this user may not open {address}; a daemon lets in other users with --group"
            ) from None
        else:
            hint = "run `opd` to start one, or use opd.start() for a private one"
        cause = getattr(error, "strerror", None) or error
        raise Unavailable(f"no daemon at {address} ({cause}); {hint}") from None


def _dial_tcp(address: str, deadline: float) -> socket.socket:
    found = socket.getaddrinfo(*_split(address), type=socket.SOCK_STREAM)
    failure: OSError = TimeoutError()
    while found and (left := deadline - time.monotonic()) > 0:
        share = left / len(found)  # so that one which drops packets doesn't hide the next
        family, *_, place = found.pop(0)
        try:
            with contextlib.ExitStack() as undo:
                connected = undo.enter_context(socket.socket(family))
                connected.settimeout(share)
                connected.connect(place)
                connected.setblocking(False)
                for option in _TCP_OPTIONS:
                    connected.setsockopt(*option)
                undo.pop_all()
                return connected
        except OSError as error:
            failure = error
    raise failure


def _dial_local(path: str, deadline: float) -> socket.socket:
    with contextlib.ExitStack() as undo:
        connected = undo.enter_context(socket.socket(socket.AF_UNIX))
        connected.setblocking(False)
        while not _connects(connected, path):
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(_RETRY_SECONDS)
        _check_user(connected, path)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BYTES)
        undo.pop_all()
        return connected


def _connects(local: socket.socket, path: str) -> bool:
    """False while the daemon's backlog is full, which no poll can wait for."""
    try:
        local.connect(path)
    except BlockingIOError:
        return False
    return True


def _check_user(connected: socket.socket, path: str) -> None:
    layout = struct.Struct("iII")
    _, uid, _ = layout.unpack(
        connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size)
    )
    if uid not in (0, os.geteuid()) and uid != _named_user():
        raise PermissionDenied(
            f"the daemon at {path} belongs to another user, {uid}; "
            "to trust it, set OPD_DAEMON_USER to that user's name or number"
        )


def _named_user() -> int | None:
    user = os.environ.get("OPD_DAEMON_USER", "")
    with contextlib.suppress(KeyError):
        return int(user) if user.isascii() and user.isdigit() else pwd.getpwnam(user).pw_uid
    return None
