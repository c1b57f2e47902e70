"""Processes under the preload, and what hangsight says about them."""

import contextlib
import inspect
import json
import os
import signal
import subprocess
import textwrap
from pathlib import Path

from harness.mailbox import Mailbox, wait_until
from harness.product import TESTS
from harness.schema import check_report

REPORTS = "hangsight-reports"


class Job:
    def __init__(self, product, directory, hosts, defaults=None):
        self.product = product
        self.directory = directory
        self.hosts = hosts
        self.defaults = defaults or {}
        self.processes = []
        self.placement = []
        directory.mkdir(parents=True)
        self.mailbox = Mailbox(directory)
        self.post = self.mailbox.post
        self.program = directory / "scenario.py"
        # Reports then take the harness for a framework, and show the scenario's own lines.
        self.packages = directory / "site-packages"
        self.packages.mkdir()
        (self.packages / "harness").symlink_to(TESTS / "harness")

    def start(self, host, command, **settings):
        settings = {"SCENARIO_MAILBOX": self.directory, **self.defaults, **settings}
        environment = self.product.environment(host, **settings)
        with (self.directory / f"output-{len(self.processes)}").open("wb") as output:
            process = subprocess.Popen(
                host.wrap(command, environment),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.processes.append(process)
        self.placement.append(host)

    def start_ranks(
        self, function, size, per_rank=lambda rank: {}, prefix=(), python=None, **settings
    ):
        """Runs `function(rank)` in `size` processes, spread over the hosts in blocks.

        It can use the modules that harness.rank names, and its test's local variables if JSON can
        carry them.
        """
        source = textwrap.dedent(inspect.getsource(function))
        self.program.write_text(source[source.index(f"def {function.__name__}(") :])
        for rank in range(size):
            variables = {
                "PYTHONPATH": self.packages,
                "RANK": rank,
                "SCENARIO_RANK": rank,
                "SCENARIO_SIZE": size,
                "SCENARIO_FUNCTION": function.__name__,
                "SCENARIO_VARIABLES": json.dumps(inspect.getclosurevars(function).nonlocals),
                **settings,
                **per_rank(rank),
            }
            command = [
                *prefix,
                python or self.product.python,
                "-S",
                "-m",
                "harness.rank",
                self.program,
            ]
            self.start(self.hosts[rank * len(self.hosts) // size], command, **variables)

    def at(self, label):
        """How reports name the scenario's line that ends in the comment `# @label`."""
        lines = self.program.read_text().splitlines()
        (number,) = [n for n, line in enumerate(lines, 1) if line.endswith(f"# @{label}")]
        return f"{self.program.name}:{number}"

    def output(self, host=None):
        return "".join(
            (self.directory / f"output-{index}").read_text(errors="replace")
            for index, place in enumerate(self.placement)
            if host in (None, place)
        )

    def wait(self, message):
        return self.mailbox.wait(message, self.output)

    def wait_until(self, condition, what):
        return wait_until(condition, lambda: f"{what}. The job printed:\n{self.output()}")

    def await_text(self, text, host=None):
        self.wait_until(lambda: text in self.output(host), repr(text))
        return self.output(host)

    def saved(self, host=None):
        return self.product.dump(host or self.hosts[0], REPORTS)

    def saved_text(self):
        return self.product.command(self.hosts[0], "dump", REPORTS).stdout

    def live(self, host=None):
        """This job's live report, among any others of the same user."""
        report = self.product.dump(host or self.hosts[0])
        pids = {process.pid for process in self.processes}
        for job in [report, *report["other_jobs"]] if report else []:
            if pids & {rank["pid"] for rank in job["ranks"]}:
                return job
        return None

    def await_findings(self, *expected, host=None):
        """Waits until the saved findings are exactly these, in the fields that each names."""
        seen, report = [], None

        def match():
            nonlocal report
            report = self.saved(host)
            seen[:] = report["findings"] if report else []
            return len(seen) == len(expected) and all(
                found.items() >= wanted.items()
                for found, wanted in zip(seen, expected, strict=True)
            )

        wait_until(match, lambda: f"{expected}\nSaved: {seen}\nPrinted:\n{self.output()}")
        if report:
            check_report(report)
        return seen

    def await_finding(self, host=None, **fields):
        return self.await_findings(fields, host=host)[0]

    def await_holding(self, ranks=None):
        for rank in range(len(self.processes)) if ranks is None else ranks:
            self.wait(f"holding-{rank}")

    def await_coverage(self, count, host=None):
        def covered():
            report = self.live(host)
            return report if report and len(report["ranks"]) == count else None

        return self.wait_until(covered, f"a live report of {count} ranks")

    def await_waited(self, seconds):
        """Returns the live report once a wait in it is that old."""

        def aged():
            report = self.live()
            open_findings = [f for f in report["findings"] if not f["resolved"]] if report else []
            return report if any(f["waited_s"] >= seconds for f in open_findings) else None

        return self.wait_until(aged, f"a wait of {seconds} s")

    def thread_names(self):
        names = set()
        for process in self.processes:
            for thread in os.listdir(f"/proc/{process.pid}/task"):
                with contextlib.suppress(OSError):
                    names.add(Path(f"/proc/{process.pid}/task/{thread}/comm").read_text().strip())
        return names

    def watchers(self):
        return [pid for host in self.hosts for pid in host.watchers()]

    def kill_watchers(self):
        for pid in self.watchers():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def finish(self):
        """Lets ranks that hold go on, and returns the exit statuses once the watchers are gone."""
        self.post("finish")
        self.wait_until(lambda: all(p.poll() is not None for p in self.processes), "the job to end")
        self.wait_until(lambda: not self.watchers(), "the watchers to leave")
        return [process.returncode for process in self.processes]

    def leftovers(self):
        return [path for host in self.hosts for path in host.workdir.iterdir()]

    def assert_silent(self):
        """The job succeeds, and nothing at all is printed or left behind."""
        statuses = self.finish()
        assert self.output() == ""
        assert set(statuses) == {0}
        assert self.leftovers() == []

    def assert_healthy(self):
        """Has the leader examine the job while its ranks hold, and then lets it end."""
        self.await_holding()
        report = self.await_coverage(len(self.processes))
        assert report["findings"] == []
        self.assert_silent()
        return report

    def stop(self):
        running = [process for process in self.processes if process.poll() is None]
        for pid in [pid for process in running for pid in family(process.pid)]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for process in running:
            process.wait()


def family(pid):
    """A process and its descendants. Launchers put their workers in sessions of their own."""
    members = [pid]
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children") as children:
                members += [
                    more for child in children.read().split() for more in family(int(child))
                ]
    return members
