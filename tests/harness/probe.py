"""What a node would tell its leader, seen through a stand-in for the watcher."""

import json

from harness.mailbox import Mailbox, wait_until


class Probe:
    """Watches the processes that preload `library`, until it is closed and they are gone."""

    def __init__(self, product, directory, prefix=""):
        directory.mkdir()
        self.mailbox = Mailbox(directory)
        program = product.own_build / "tests/probe"
        self.library = product.with_watcher_prelude(
            directory, f'exec {prefix} "{program}" "{directory}" </dev/null >/dev/null 2>&1'
        )

    def close(self):
        self.mailbox.post("leave")

    def node(self):
        return json.loads(self.mailbox.wait("node.json"))

    def await_process(self, condition, rank=0):
        """Returns the first node in which that rank meets the condition, and the rank's part."""

        def found():
            node = self.node()
            for process in node["processes"]:
                if process["rank"] == rank and condition(process):
                    return node, process
            return None

        return wait_until(found, lambda: f"rank {rank} to differ from {self.node()}")

    def await_inspection(self, condition, rank=0):
        """Asks for stacks from now on, and returns the first of a rank's to meet the condition."""
        self.mailbox.post("inspect")
        _, process = self.await_process(
            lambda seen: seen["inspection"] and condition(seen["inspection"]), rank
        )
        return process["inspection"]

    def await_main_thread(self, function, activity, named=False):
        """The first inspection in which the main thread is within that function, doing that.

        With `named`, one whose names were all looked up in time.
        """

        def matches(inspection):
            if named and "took too long" in inspection["unavailable"]:
                return False
            thread = main_thread(inspection)
            names = functions(thread["python"] + thread["native"])
            return function in names and thread["activity"] == activity

        return self.await_inspection(matches)

    def await_sites(self, count, rank=0):
        """The site of each of a rank's calls, once it has made that many."""

        def named():
            node, process = self.await_process(lambda seen: len(seen["calls"]) == count, rank)
            sites = {site["id"]: site for site in node["sites"]}
            assert len(sites) == len(node["sites"])
            found = [sites[call] for call in process["calls"]]
            return not any(site["pending"] for site in found) and found

        return wait_until(named, lambda: f"the names in {self.node()}")


def places(frames):
    return [[frame["file"], frame["line"], frame["function"]] for frame in frames]


def functions(frames):
    return [frame["function"] for frame in frames]


def main_thread(inspection):
    (thread,) = [thread for thread in inspection["threads"] if thread["main"]]
    return thread
