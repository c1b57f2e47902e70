"""Runs clang-tidy on C++ sources, a whole target at a time.

Nearly all of its time goes into the headers of libraries, which a unity build reads only once.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# Leaves out the .cxx file that CMake writes.
ONLY_OUR_FILES = "--line-filter=" + json.dumps([{"name": end} for end in (".h", ".cpp", ".cc")])
# This check sees only the file that is named to the compiler, so it gets a run of its own.
MAIN_FILE_CHECK = "--checks=-*,misc-unused-using-decls"
USING_DECLARATION = re.compile(r"\busing\s+(?!namespace\b)[^=;]*::[^=;]*;")


@dataclass
class Unit:
    file: Path
    flags: list[str]
    sources: set[Path]


def units_of(build: Path) -> list[Unit]:
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        included = re.findall(r'^#include "(.*)"', file.read_text(), re.M) if is_unity(file) else []
        words = shlex.split(entry["command"])
        sources = {Path(source).resolve() for source in included or [file]}
        units.append(Unit(file, words[1 : words.index("-o")], sources))
    return units


def is_unity(file: Path) -> bool:
    return file.parent.name == "Unity"


def plan(build: Path, sources: set[Path]) -> list[list[str]]:
    """The arguments of each run, with the long ones first."""
    whole, single = [], []
    left = set(sources)
    for unit in sorted(units_of(build), key=lambda unit: -len(unit.sources)):
        if unit.sources & left:
            whole.append([ONLY_OUR_FILES, str(unit.file), "--", *unit.flags])
        for source in sorted(unit.sources & left):
            if USING_DECLARATION.search(source.read_text()):
                single.append([MAIN_FILE_CHECK, str(source), "--", *unit.flags])
        left -= unit.sources
    if left:
        sys.exit("No target compiles " + ", ".join(sorted(map(str, left))))
    return whole + single


def passes(command: list[str]) -> bool:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(re.sub(r"(?m)^\d+ warnings? generated\.\n", "", done.stdout), end="", flush=True)
    return done.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang-tidy", default="clang-tidy")
    parser.add_argument("build", type=Path, help="a configured unity build")
    parser.add_argument("sources", type=Path, nargs="+")
    arguments = parser.parse_args()
    runs = plan(arguments.build, {source.resolve() for source in arguments.sources})
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, [[arguments.clang_tidy, "--quiet", *run] for run in runs]))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
