"""Turns the wheel that pip built into a manylinux wheel, a tarball and a .deb of the same files."""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

DEBIAN_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

CONTROL = """\
Package: hangsight
Version: {version}
Architecture: {architecture}
Maintainer: The hangsight developers
Installed-Size: {kibibytes}
Depends: libc6 (>= 2.28), libgcc-s1 | libgcc1, libstdc++6 (>= 8)
Section: devel
Priority: optional
Description: names the rank and source line that hang a multi-GPU job
 A library to preload into any NCCL program, and the tool that reads its
 reports. Installing it does not turn it on for any job.
"""

COPYRIGHT = """\
hangsight is under the Apache License 2.0: see /usr/share/hangsight/LICENSE.
For the libraries that it bundles, see /usr/share/hangsight/licenses/NOTICE.
"""


def tag_as_manylinux(wheel: Path, machine: str, directory: Path) -> Path:
    """Fails if anything in the wheel needs more than such a system has."""
    repair = [sys.executable, "-m", "auditwheel", "repair", "--only-plat"]
    repair += ["--plat", f"manylinux_2_28_{machine}", "--wheel-dir", str(directory), str(wheel)]
    # It looks for patchelf on PATH.
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(repair, check=True, env={**os.environ, "PATH": path})
    return directory / wheel.name.replace("-linux_", "-manylinux_2_28_")


def unpack(wheel: Path, prefix: Path) -> None:
    """Unlike zipfile's own extraction, this keeps files executable."""
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            name = member.filename.partition(".data/data/")[2]
            if name and not member.is_dir():
                file = prefix / name
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(archive.read(member))
                file.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)


def owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = "root"
    return member


def write_deb(root: Path, version: str, machine: str, directory: Path) -> None:
    (root / "usr/share/doc/hangsight").mkdir(parents=True)
    (root / "usr/share/doc/hangsight/copyright").write_text(COPYRIGHT)
    size = sum(file.stat().st_size for file in root.rglob("*") if file.is_file())
    control = CONTROL.format(
        version=version, architecture=DEBIAN_ARCHITECTURES[machine], kibibytes=size // 1024
    )
    (root / "DEBIAN").mkdir()
    (root / "DEBIAN/control").write_text(control)
    # Older releases cannot read what newer ones use by default.
    subprocess.run(["dpkg-deb", "--root-owner-group", "-Zxz", "-b", root, directory], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("directory", type=Path, help="where the three files go")
    arguments = parser.parse_args()
    _, version, *_, platform = arguments.wheel.stem.split("-")
    machine = platform.removeprefix("linux_")
    wheel = tag_as_manylinux(arguments.wheel, machine, arguments.directory)
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary) / "root"
        unpack(wheel, root / "usr")
        tarball = arguments.directory / f"hangsight-{version}-linux-{machine}.tar.gz"
        with tarfile.open(tarball, "w:gz") as archive:
            archive.add(root / "usr", f"hangsight-{version}", filter=owned_by_root)
        write_deb(root, version, machine, arguments.directory)


if __name__ == "__main__":
    main()
