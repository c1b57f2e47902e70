"""Carries frames between two interfaces, late, until its input ends: `relay.py A B SECONDS`."""

import collections
import select
import socket
import sys
import time

ALL_PROTOCOLS, SOL_PACKET, PACKET_VNET_HDR = 3, 263, 15


def tap(interface):
    opened = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    # Frames leave a veth with their checksums still to be filled in, which this header records.
    opened.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
    opened.bind((interface, ALL_PROTOCOLS))
    return opened


def main():
    one, other, delay = tap(sys.argv[1]), tap(sys.argv[2]), float(sys.argv[3])
    print("ready", flush=True)
    in_flight = collections.deque()
    while True:
        wait = max(0, in_flight[0][0] - time.monotonic()) if in_flight else None
        for source in select.select([one, other, sys.stdin], [], [], wait)[0]:
            if source is sys.stdin:
                return
            frame, (_, _, kind, *_) = source.recvfrom(1 << 17)
            if kind != socket.PACKET_OUTGOING:
                in_flight.append((time.monotonic() + delay, other if source is one else one, frame))
        while in_flight and in_flight[0][0] <= time.monotonic():
            _, destination, frame = in_flight.popleft()
            destination.send(frame)


if __name__ == "__main__":
    main()
