"""Ray. Put this around the driver's work:

    with watched() as env_vars:
        ray.init(runtime_env={"env_vars": env_vars})
        ...

hangsight must have the same path on every node, and the nodes must share the reports' directory.

Status 86: a proven hang, most often a bug. Read the report, and do not retry for ever.
Status 87: a GPU, link or node has stalled. Retry without the report's suspect_hosts.
"""

import contextlib
import json
import os
import shutil
import subprocess
import traceback
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def watched() -> Iterator[dict[str, str]]:
    hangsight = shutil.which("hangsight") or "/opt/hangsight/bin/hangsight"
    library = subprocess.check_output([hangsight, "path"], text=True).strip()
    # A directory for each run, so that an earlier report decides nothing.
    reports = Path(os.getenv("HANGSIGHT_DIR") or "hangsight-reports", uuid.uuid4().hex).absolute()
    print(f"hangsight: reports go to {reports}", flush=True)
    try:
        yield {
            "HANGSIGHT_HARDWARE_LIMIT": "5m",
            **{name: value for name, value in os.environ.items() if name.startswith("HANGSIGHT_")},
            "HANGSIGHT_ACTION": "stop",
            "HANGSIGHT_LOG_LEVEL": "info",
            "HANGSIGHT_DIR": str(reports),
            "LD_PRELOAD": library,
        }
    except Exception:
        # Ray says only that a worker died. The report says why, and with which status.
        dump = [hangsight, "dump", str(reports), "--format"]
        report = subprocess.run([*dump, "json"], capture_output=True).stdout
        if not report or not (actions := json.loads(report)["actions"]):
            raise
        traceback.print_exc()
        subprocess.run([*dump, "text"])
        raise SystemExit(actions[-1]["status"]) from None
