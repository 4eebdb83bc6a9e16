"""Line coverage of the product's C folders, from the counts that a build for gcov has gathered.

A line counts once, however many objects it was compiled into, and has run if it ran in any of them.
So the inner loops count once for all CPU capabilities, and a line that the preprocessor keeps only
for a capability that was not built doesn't count. Nothing else is left out.
"""

import argparse
import itertools
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = ("server", "proto", "kernels", "client/c")
LEAST_PERCENT = 90

Lines = dict[int, bool]
"""Whether each line of a file that has code has run."""


def gather(build: Path) -> dict[Path, Lines]:
    """Starts from the objects, so that one which never ran counts too."""
    commands = json.loads((build / "compile_commands.json").read_text())
    objects = [
        Path(each["directory"], each["command"].partition(" -o ")[2].split()[0])
        for each in commands
    ]
    gcov = ["gcov", "--json-format", "--stdout", *(str(o) for o in objects if o.exists())]
    done = subprocess.run(gcov, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"gcov failed:\n{done.stderr}")
    files: dict[Path, Lines] = defaultdict(dict)
    for report in map(json.loads, done.stdout.splitlines()):
        for file in report["files"]:
            lines = files[Path(report["current_working_directory"], file["file"]).resolve()]
            for line in file["lines"]:
                number = line["line_number"]
                lines[number] = lines.get(number, False) or line["count"] > 0
    return files


def gaps(lines: Lines) -> str:
    """The lines that didn't run, as ranges."""
    groups = itertools.groupby(sorted(lines), lines.get)
    runs = [list(numbers) for ran, numbers in groups if not ran]
    return " ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def missed(lines: Lines) -> int:
    return len(lines) - sum(lines.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--missing", action="store_true", help="list the lines that didn't run")
    options = parser.parse_args()
    files = gather(options.build)
    short = []
    for folder in FOLDERS:
        own = {path: lines for path, lines in files.items() if path.is_relative_to(ROOT / folder)}
        total = sum(map(len, own.values()))
        ran = total - sum(map(missed, own.values()))
        percent = 100 * ran / max(total, 1)
        print(f"{folder:10}{percent:6.1f}%  {ran:6} of {total:6} lines")
        if percent < LEAST_PERCENT:
            short.append(folder)
        for path, lines in sorted(own.items(), key=lambda item: -missed(item[1])):
            if options.missing and missed(lines):
                print(f"  {missed(lines):4} {path.relative_to(ROOT)}: {gaps(lines)}")
    if short:
        sys.exit(f"under {LEAST_PERCENT}%: {', '.join(short)}")


if __name__ == "__main__":
    main()
