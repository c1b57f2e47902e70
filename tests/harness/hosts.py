"""Where processes run: this host, or nodes made of namespaces."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest


class Host:
    """This machine. `workdir` is the working directory as the test sees it."""

    interface = "lo"
    address = "127.0.0.1"

    def __init__(self, workdir):
        self.name = os.uname().nodename
        self.workdir = self.own_workdir = workdir
        workdir.mkdir(parents=True)

    def wrap(self, command, environment):
        """The variables reach the command alone, and not the tools that lead up to it."""
        assignments = [f"{name}={value}" for name, value in environment.items()]
        return ["env", "-i", "-C", str(self.own_workdir), *assignments, *map(str, command)]

    def watchers(self):
        """The watchers of the jobs that were started here."""
        pids = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                words = (process / "cmdline").read_bytes().split(b"\0")
                if words[1:2] == [b"watch"] and os.fsencode(self.own_workdir) in b" ".join(words):
                    pids.append(int(process.name))
        return pids


class Namespaces:
    """Lives until it is closed or the test dies, since its process waits for end of input."""

    def __init__(self, command):
        self.holder = subprocess.Popen(
            [*command, "sh", "-c", "echo ready; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        line = self.holder.stdout.readline()
        if line != "ready\n":
            self.close()
            raise OSError(line.strip())

    def enter(self, *kinds):
        user = ["-U", "--preserve-credentials"] if os.geteuid() != 0 else []
        return ["nsenter", "-t", str(self.holder.pid), *user, *kinds]

    def close(self):
        self.holder.communicate()


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode != 0:
        raise OSError(f"{command}: {done.stderr.strip()}")


class Node(Host):
    """A host with a name, network, /tmp and /dev/shm of its own."""

    interface = "eth0"

    def __init__(self, switch, index, directory, shared):
        private_tmp = directory / "tmp"
        own = f"work-{os.getpid()}-{directory.parent.name}-{index}-"
        super().__init__(private_tmp / own)
        self.own_workdir = Path("/tmp") / own
        self.name, self.address, self.port = f"node{index}", f"10.77.0.{index + 1}", f"port{index}"
        self.switch = switch
        self.namespaces = Namespaces([*switch.enter("-n"), "unshare", "-n", "-m", "-u"])
        self.inside = self.namespaces.enter("-n", "-m", "-u", "--root", "--wd")
        self.mounts = [(path, private_tmp / path.relative_to("/tmp")) for path in shared]
        self.mounts.append((private_tmp, Path("/tmp")))

    def boot(self):
        peer = ("peer", "name", "eth0", "netns", self.namespaces.holder.pid)
        run(*self.switch.enter("-n"), "ip", "link", "add", self.port, "type", "veth", *peer)
        run(*self.switch.enter("-n"), "ip", "link", "set", self.port, "master", "switch", "up")
        run(*self.inside, "ip", "address", "add", f"{self.address}/24", "dev", "eth0")
        run(*self.inside, "ip", "link", "set", "eth0", "up")
        run(*self.inside, "ip", "link", "set", "lo", "up")
        run(*self.inside, "hostname", self.name)
        hosts = self.workdir.parent / "hosts"
        names = "".join(f"10.77.0.{index + 1} node{index}\n" for index in range(8))
        hosts.write_text(f"127.0.0.1 localhost\n{names}")
        run(*self.inside, "mount", "--bind", hosts, "/etc/hosts")
        run(*self.inside, "mount", "-t", "tmpfs", "none", "/dev/shm")
        for source, target in self.mounts:
            target.mkdir(parents=True, exist_ok=True)
            run(*self.inside, "mount", "--rbind", source, target)

    def cut_off(self):
        """Its packets are dropped, and its interface stays up."""
        run(*self.switch.enter("-n"), "ip", "link", "set", self.port, "nomaster")

    def reconnect(self):
        run(*self.switch.enter("-n"), "ip", "link", "set", self.port, "master", "switch")

    def wrap(self, command, environment):
        return [*self.inside, *super().wrap(command, environment)]


@contextlib.contextmanager
def cluster(count, directory, shared):
    """Nodes on one switch. Of /tmp they have in common only the `shared` directories."""
    shared = sorted({path for path in shared if Path("/tmp") in path.parents})
    with contextlib.ExitStack() as stack:
        try:
            switch = Namespaces(["unshare", *(["-Ur"] if os.geteuid() != 0 else []), "-n"])
            stack.callback(switch.close)
            run(*switch.enter("-n"), "ip", "link", "add", "switch", "up", "type", "bridge")
            run(*switch.enter("-n"), "ip", "link", "add", "probe", "type", "veth")
            run(*switch.enter("-n"), "unshare", "-m", "mount", "-t", "tmpfs", "none", "/dev/shm")
        except OSError as error:
            pytest.skip(f"cannot make network namespaces: {error}")
        nodes = []
        for index in range(count):
            nodes.append(Node(switch, index, directory / f"node{index}", shared))
            stack.callback(nodes[-1].namespaces.close)
            nodes[-1].boot()
        yield nodes
