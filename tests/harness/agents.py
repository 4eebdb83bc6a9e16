"""The agents: a small program on each client package, all with the same commands.

`host`
    Serves three operators at CPU, prints `ready`, and ends when its standard input does.
    `LANGUAGE::twice(x)` is 2x. `LANGUAGE::fail(x)` fails with "boom". `LANGUAGE::relay(x, path)`
    takes y = 10x + the language's digit through nested calls, and gives y if `path` is empty, and
    else what the `relay` of the first language in `path` makes of y and the rest.
`call OP N [PATH]`
    Calls OP on the float32 tensor [1, ..., N]. Prints `ok FIRST LAST` or `error CODE MESSAGE`.
`bench-add ROUNDS`
    Prints the median nanoseconds of a blocking add of 4 elements.
`bench-echo ROUNDS`
    The same for a bare echo through the package's RPC library. Node.js and Go only.
`bench-transfer BYTES`
    Puts an array and gets it back. Prints the seconds, and how far its peak resident bytes rose.
"""

from pathlib import Path

from harness.daemon import build_folder

DIGITS = {"c": 1, "python": 2, "node": 3, "go": 4}
LANGUAGES = list(DIGITS)


def agent_command(
    language: str, socket: Path, *words: object, build: Path | None = None
) -> list[str]:
    program = (build or build_folder()) / "agents" / language
    return ["env", f"OPD_SOCKET={socket}", str(program), *map(str, words)]
