"""What a build leaves, and how a user would call it."""

import json
import os
import subprocess
from pathlib import Path

from harness.mailbox import PATIENCE

TESTS = Path(__file__).resolve().parent.parent


class Product:
    def __init__(self, build):
        self.build = Path(build).resolve()
        self.executable = self.build / "bin/hangsight"
        self.library = self.build / "lib/libhangsight.so"
        self.stand_ins = self.build / "lib/fakegpu"

    def environment(self, host, **more):
        """A bare environment with the stand-ins and the preload. None removes a variable."""
        variables = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": TESTS,
            "LD_LIBRARY_PATH": self.stand_ins,
            "LD_PRELOAD": self.library,
            "NCCL_SOCKET_IFNAME": host.interface,
            "SCENARIO_EXTENSION": self.build / "tests/libtest_extension.so",
            **more,
        }
        return {name: value for name, value in variables.items() if value is not None}

    def command(self, host, *arguments, **settings):
        environment = self.environment(host, **{"LD_PRELOAD": None, **settings})
        return subprocess.run(
            host.wrap([self.executable, *arguments], environment),
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
            timeout=PATIENCE,
        )

    def dump(self, host, *target, **settings):
        """The JSON report, or None if there is nothing to look at."""
        done = self.command(host, "dump", *target, "--format", "json", **settings)
        return None if done.returncode == 2 else json.loads(done.stdout)
