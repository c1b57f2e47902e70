#!/usr/bin/env python3
"""Mirrors the running Python's environment, with fakegpu in place of NVIDIA's libraries.

PyTorch finds its libraries through RPATH, which beats LD_LIBRARY_PATH. Preloading the stand-ins
would work, but would put NCCL in the global symbol scope, where the real one is not.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path

# The driver is not here because no environment has one. LD_LIBRARY_PATH supplies it.
STAND_INS = ("libnccl.so.2", "libcudart.so.13", "libcublas.so.13", "libcublasLt.so.13")
MARKER = ".fakegpu-overlay"


class OverlayError(Exception):
    pass


class Mirror:
    """Makes real directories that are full of links to files.

    A link to a directory would lead `$ORIGIN/..`, and new bytecode, back into the original.
    """

    def __init__(self, source: Path, target: Path, libraries: Path) -> None:
        self.source = source
        self.target = target
        self.libraries = libraries
        self.replaced: set[str] = set()

    def add_directory(self, directory: Path) -> None:
        self.counterpart(directory).mkdir(exist_ok=True)
        for path in directory.iterdir():
            if path.name in STAND_INS:
                self.counterpart(path).symlink_to(self.libraries / path.name)
                self.replaced.add(path.name)
            elif path.is_symlink():
                self.add_link(path)
            elif path.is_dir():
                self.add_directory(path)
            elif directory == self.source / "bin":
                self.add_program(path)
            elif path.name != MARKER:
                self.counterpart(path).symlink_to(path)

    def add_link(self, path: Path) -> None:
        destination = Path(os.path.normpath(path.parent / path.readlink()))
        if destination.is_relative_to(self.source):
            destination = self.counterpart(destination)
        self.counterpart(path).symlink_to(destination)

    def add_program(self, path: Path) -> None:
        """Keeps the interpreter, and scripts such as torchrun, from finding the original."""
        copy = self.counterpart(path)
        with path.open("rb") as file:
            is_binary = b"\0" in file.read(1024)
        if not is_binary:
            copy.write_bytes(path.read_bytes().replace(bytes(self.source), bytes(self.target)))
            shutil.copymode(path, copy)
        elif path.samefile(sys.executable):
            shutil.copy(path, copy)
        else:
            copy.symlink_to(path)

    def counterpart(self, path: Path) -> Path:
        return self.target / path.relative_to(self.source)


def check_paths(source: Path, target: Path, libraries: Path) -> None:
    for name in (*STAND_INS, "libcuda.so.1"):
        if not (libraries / name).is_file():
            raise OverlayError(f"{libraries} has no {name}; build fakegpu first")
    for needed in (source.resolve(), libraries):
        if target.is_relative_to(needed) or needed.is_relative_to(target):
            raise OverlayError(f"{target} overlaps {needed}")
    if target.exists() and not (target / MARKER).exists() and any(target.iterdir()):
        raise OverlayError(f"{target} is neither empty nor an earlier overlay")


def make_overlay(source: Path, target: Path, libraries: Path) -> None:
    check_paths(source, target, libraries)
    if target.exists():
        shutil.rmtree(target)
    target.mkdir(parents=True)
    (target / MARKER).touch()
    mirror = Mirror(source, target, libraries)
    mirror.add_directory(source)
    if missing := sorted(set(STAND_INS) - mirror.replaced):
        shutil.rmtree(target)
        raise OverlayError(
            f"{source} has no {', '.join(missing)}; "
            "run this with the Python of an environment that has PyTorch for CUDA 13"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libdir", type=Path, help="the stand-ins, normally build/lib/fakegpu")
    parser.add_argument("out", type=Path, help="the mirror to make; an earlier one is replaced")
    arguments = parser.parse_args()
    try:
        make_overlay(Path(sys.prefix), arguments.out.resolve(), arguments.libdir.resolve())
    except (OverlayError, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
