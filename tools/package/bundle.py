"""Makes an install self-contained: copies in the toolchain's libraries, and their licences."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

# Every manylinux system has these, and glibc's, which are not among the toolchain's own.
FROM_THE_SYSTEM = {"libgcc_s.so.1", "libstdc++.so.6"}
COMPILED_IN = ["asio", "cli11", "fmt", "nlohmann_json", "spdlog", "xxhash"]
# The name by which the shim opens it.
UNWINDER = "libhangsight-unwind.so"

NOTICE = """\
hangsight includes these packages of conda-forge's. Their licences are in the directories beside
this file. Each package holds its build recipe and patches, and names its source. That of elfutils
is at https://sourceware.org/elfutils/ftp/. Those that are not compiled in are shared libraries in
lib/hangsight, which you may replace.

GCC's libstdc++: GPL-3.0-only WITH GCC-exception-3.1, compiled in
"""


class Bundle:
    def __init__(self, toolchain: Path, prefix: Path) -> None:
        self.toolchain = toolchain
        self.libraries = prefix / "lib/hangsight"
        self.copied: set[str] = set()

    def run(self, tool: str, *arguments: object) -> str:
        (program,) = (self.toolchain / "bin").glob(tool)
        return subprocess.check_output([program, *map(str, arguments)], text=True)

    def add_what_is_needed_by(self, file: Path, search_path: str) -> None:
        for name in self.run("patchelf", "--print-needed", file).split():
            if name not in FROM_THE_SYSTEM and (self.toolchain / "lib" / name).exists():
                self.add(name, name)
        # An RPATH, unlike a RUNPATH, comes before whatever the job has in LD_LIBRARY_PATH.
        self.run("patchelf", "--force-rpath", "--set-rpath", search_path, file)

    def add(self, name: str, new_name: str) -> None:
        if f"lib/{name}" in self.copied:
            return
        self.copied.add(f"lib/{name}")
        self.libraries.mkdir(exist_ok=True)
        copy = self.libraries / new_name
        self.run("*-linux-gnu-strip", "-o", copy, self.toolchain / "lib" / name)
        if new_name != name:
            self.run("patchelf", "--set-soname", new_name, copy)
        self.add_what_is_needed_by(copy, "$ORIGIN")

    def add_licences(self, directory: Path) -> None:
        notice = NOTICE
        for record in sorted((self.toolchain / "conda-meta").glob("*.json")):
            package = json.loads(record.read_text())
            compiled_in = package["name"] in COMPILED_IN
            if compiled_in or self.copied & set(package["files"]):
                licences = Path(package["extracted_package_dir"]) / "info/licenses"
                shutil.copytree(licences, directory / package["name"], dirs_exist_ok=True)
                notice += "{name} {version} ({build}): {license}".format_map(package)
                notice += ", compiled in\n" if compiled_in else "\n"
            # GCC's exception and the LGPL both add to this text, and their packages lack it.
            if package["name"].startswith("binutils_impl"):
                gpl = Path(package["extracted_package_dir"]) / "info/licenses/COPYING3"
        shutil.copy(gpl, directory / "GPL-3.0")
        exception = self.toolchain / "share/licenses/libstdc++"
        shutil.copytree(exception, directory / exception.name, dirs_exist_ok=True)
        (directory / "NOTICE").write_text(notice)


def main(toolchain: Path, prefix: Path) -> None:
    bundle = Bundle(toolchain, prefix)
    bundle.add_what_is_needed_by(prefix / "bin/hangsight", "$ORIGIN/../lib/hangsight")
    bundle.add("libunwind.so.8", UNWINDER)
    # The compiler adds its own directory. A job's libraries must not be looked for in any of ours.
    bundle.run("patchelf", "--remove-rpath", prefix / "lib/libhangsight.so")
    bundle.add_licences(prefix / "share/hangsight/licenses")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
