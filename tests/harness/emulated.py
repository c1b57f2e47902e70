"""A build for aarch64, run under qemu-user."""

import shutil
from pathlib import Path

from harness.product import Product

QEMU = "qemu-aarch64"


class Emulated(Product):
    """Nothing is registered with the kernel, so a script starts each of aarch64's programs."""

    reads_python = False

    def __init__(self, build, root, directory):
        self.root = Path(root).resolve()
        for name, program in [
            ("hangsight", Path(build).resolve() / "bin/hangsight"),
            ("python", self.root / "usr/bin/python3"),
            ("true", self.root / "bin/true"),
        ]:
            script = directory / "bin" / name
            script.parent.mkdir(exist_ok=True)
            run = f'exec env QEMU_LD_PREFIX="{self.root}" {shutil.which(QEMU)} "{program}" "$@"'
            script.write_text(f"#!/bin/sh\n{run}\n")
            script.chmod(0o755)
        (directory / "lib").mkdir()
        shutil.copy(Path(build) / "lib/libhangsight.so", directory / "lib")
        super().__init__(build, prefix=directory)
        self.runs_under = "qemu"
        self.python = directory / "bin/python"

    def environment(self, host, **more):
        """The loader's variables are for the guest's loader, and not for qemu's."""
        variables = super().environment(host, **more)
        preloads = [variables.pop("LD_PRELOAD", None), self.build / "tests/libtest_qemu_clone.so"]
        variables["QEMU_SET_ENV"] = (
            f"LD_PRELOAD={':'.join(map(str, filter(None, preloads)))},"
            f"LD_LIBRARY_PATH={variables.pop('LD_LIBRARY_PATH')}"
        )
        variables["PATH"] = f"{self.prefix}/bin:{variables['PATH']}"
        variables["PYTHONHOME"] = self.root / "usr"
        return variables
