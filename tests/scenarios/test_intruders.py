"""Connections that a watcher must drop, while it goes on watching."""

import ctypes
import os
import random
import resource
import signal
import time

import pytest

from harness import nccl, peer
from harness.watching import Stepper, key_of, on_cue, status_of


class Target:
    """A healthy job on two nodes, and a third node from which to call on the first's watcher."""

    def __init__(self, launch, nodes, cleanup, **options):
        *hosts, self.outside = nodes(3)
        self.cleanup, self.node = cleanup, hosts[0]
        self.ranks = Stepper(launch(hosts=hosts, HANGSIGHT_WARN_AFTER="1h", **options)(on_cue))
        self.ranks.await_views()
        self.job = self.ranks.job
        self.address, key = key_of(self.job, self.node)
        self.secret = peer.secret_of(key)
        (self.watcher,) = self.node.watchers()

    def strangers(self, count):
        return peer.connect(self.outside, self.address, self.cleanup, count)

    def insiders(self, count):
        return peer.connect(self.outside, self.address, self.cleanup, count, self.secret)

    def await_dropped(self, peers, nudge=lambda one: None):
        def all_dropped():
            time.sleep(0.1)
            for one in peers:
                nudge(one)
            return all(one.dropped() for one in peers)

        self.job.wait_until(all_dropped, "the connections to be dropped")

    def assert_unharmed(self):
        self.ranks.assert_unharmed_and_watched()
        assert self.node.watchers() == [self.watcher]


@pytest.fixture
def target(launch, nodes, cleanup):
    return Target(launch, nodes, cleanup)


def test_without_the_secret_nothing_is_read_or_changed(target):
    noise = random.Random(1).randbytes
    attempts = [
        lambda one: one.greeting + noise(4096),
        lambda one: one.greeting[:-1],
        lambda one: peer.MAGIC + bytes(64),
        lambda one: peer.USURPER + peer.QUERY + peer.KEY_REQUEST,
        lambda one: b"GET / HTTP/1.1\r\nHost: node0\r\n\r\n",
        lambda one: b"\xff" * (4 << 20),
        lambda one: b"",
    ]
    strangers = list(target.strangers(len(attempts)))
    for one, attempt in zip(strangers, attempts, strict=True):
        one.write(attempt(one))
    assert [one.rest() for one in strangers] == [b""] * len(attempts)
    target.assert_unharmed()


def test_replay_gets_a_greeting_and_no_more(target):
    (recorded,) = target.insiders(1)
    recorded.greet().send(peer.QUERY)
    assert b"node0" in recorded.receive()

    replayers = list(target.strangers(3))
    for one, length in zip(replayers, [peer.GREETING_BYTES, 80, None], strict=True):
        one.write(recorded.transcript[:length])
    assert [len(one.rest()) for one in replayers] == [peer.GREETING_BYTES] * 3
    target.assert_unharmed()


def test_peers_with_the_secret_are_dropped_for_bad_messages(target):
    altered, unreadable, curious, insistent = peers = list(target.insiders(4))
    for one in (altered, unreadable):
        one.greet().send(peer.BEACON)
    # Over the network, not even a key's holder is given one.
    curious.greet().send(peer.KEY_REQUEST)
    assert curious.rest() == b""
    altered.write(bytes(20))
    unreadable.send(b"\xff")
    insistent.greet().send(peer.QUERY)
    insistent.send(peer.QUERY)
    # They keep talking, so that it is not their silence that ends them.
    target.await_dropped(peers, lambda one: one.send(peer.BEACON))
    target.assert_unharmed()


@pytest.mark.alone
def test_message_of_the_largest_size_is_read_and_a_larger_one_is_not(target):
    def answered(size):
        # A field that no version knows pads it. Its length takes four bytes.
        padding = size - len(peer.QUERY) - 6
        length = bytes([padding >> shift & 127 | 128 * (shift < 21) for shift in (0, 7, 14, 21)])
        (one,) = target.insiders(1)
        one.greet().send(peer.QUERY + b"\xfa\x7f" + length + bytes(padding))
        return one.read(1)

    # A busy machine can miss the 3 s that a first message has.
    target.job.wait_until(lambda: answered(peer.MAX_MESSAGE_BYTES), "an answer")
    assert not answered(peer.MAX_MESSAGE_BYTES + 1)


def test_silent_and_slow_peers_are_dropped_and_cost_no_memory(target):
    before = status_of(target.watcher, "VmHWM")
    mute, silent, lingering, *trickling = (one.greet() for one in target.insiders(11))
    silent.send(peer.BEACON)
    lingering.send(peer.QUERY)
    for one in trickling[4:]:
        one.send(peer.BEACON)
    for one in trickling:
        one.announce(peer.MAX_MESSAGE_BYTES)
    target.ranks.step()
    target.ranks.await_views()
    target.await_dropped(trickling, lambda one: one.write(b"x"))
    target.await_dropped([mute, silent, lingering])
    assert status_of(target.watcher, "VmHWM") - before < peer.MAX_MESSAGE_BYTES // 1024
    target.assert_unharmed()


@pytest.mark.parametrize("limit, strangers", [(1024, 256), (64, 16)])
def test_fault_is_saved_during_a_flood(launch, nodes, cleanup, limit, strangers):
    target = Target(launch, nodes, cleanup, prefix=["prlimit", f"--nofile={limit}"])
    # Stopped, so that all of them are waiting for it at once.
    os.kill(target.watcher, signal.SIGSTOP)
    try:
        flood = list(target.strangers(strangers + 100))
        (last,) = target.insiders(1)
        target.ranks.cue(b"fault")
    finally:
        os.kill(target.watcher, signal.SIGCONT)
    last.greet().send(peer.QUERY)
    last.receive()
    assert sum(not one.dropped() for one in flood) <= strangers
    target.ranks.await_verdict()
    assert target.node.watchers() == [target.watcher]


def test_only_the_newest_questions_are_kept(target):
    visitors = []
    for one in target.insiders(40):
        one.greet().send(peer.QUERY)
        one.receive()
        visitors.append(one)
    assert all(one.dropped() for one in visitors[:8])
    assert not visitors[-1].dropped()
    target.assert_unharmed()


def test_watcher_without_a_free_descriptor_waits_for_one(target):
    limits = resource.prlimit(target.watcher, resource.RLIMIT_NOFILE)
    resource.prlimit(target.watcher, resource.RLIMIT_NOFILE, (3, limits[1]))
    (one,) = target.insiders(1)
    # One that spun on its listener would never sleep again.
    naps = status_of(target.watcher, "voluntary_ctxt_switches")
    target.job.wait_until(
        lambda: status_of(target.watcher, "voluntary_ctxt_switches") > naps + 20, "it to sleep"
    )
    resource.prlimit(target.watcher, resource.RLIMIT_NOFILE, limits)
    one.greet().send(peer.QUERY)
    assert b"node0" in one.receive()
    target.assert_unharmed()


def test_ids_share_a_listener(launch, nodes):
    (node,) = nodes(1)

    @launch(size=1, hosts=[node])
    def job(r):
        stamps = set()
        for _ in range(200):
            comm, made = nccl.Comm(r.gpu), nccl.unique_id()
            nccl.call("ncclCommInitRank", ctypes.byref(comm.handle), 1, made, 0)
            comm.destroy()
            stamps.add(bytes(made)[56:120])
        r.post("stamps", str(len(stamps)).encode())
        r.hold()

    assert job.wait("stamps") == b"1"
    job.wait_until(job.live, "a live report")
    assert len(node.watcher_sockets("listening")) == 1


def test_listeners_of_departed_processes_are_closed(launch, nodes):
    hosts = nodes(2)
    ranks = Stepper(launch(hosts=hosts)(on_cue))
    ranks.await_views()
    node = hosts[0]

    def maker(r):
        nccl.unique_id()

    for _ in range(12):
        (process,) = launch(size=1, hosts=[node])(maker).processes
        assert process.wait() == 0
    ranks.job.wait_until(lambda: len(node.watcher_sockets("listening")) <= 6, "listeners to close")
    ranks.assert_unharmed_and_watched()
