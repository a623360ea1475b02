"""A loopback proxy that holds every request back: proxy.py PORT TARGET_PORT SECONDS.

One thread over select(), whose timeout counts microseconds: asyncio's rounds up to milliseconds.
"""

import select
import socket
import sys
import time
from collections import deque
from contextlib import suppress


def serve(port, target_port, delay):
    listener = socket.create_server(("127.0.0.1", port), backlog=512)
    other_end, clients, held = {}, set(), deque()

    def accept():
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", target_port))
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        other_end.update({client: server, server: client})
        clients.add(client)

    def relay(end):
        with suppress(OSError):
            if data := end.recv(65_536):
                if end in clients:
                    held.append((time.monotonic() + delay, other_end[end], data))
                else:
                    other_end[end].sendall(data)
                return
        for closing in (end, other_end[end]):
            del other_end[closing]
            clients.discard(closing)
            closing.close()

    while True:
        timeout = max(0, held[0][0] - time.monotonic()) if held else None
        for end in select.select([listener, *other_end], [], [], timeout)[0]:
            if end is listener:
                accept()
            elif end in other_end:
                relay(end)
        while held and held[0][0] <= time.monotonic():
            _, server, data = held.popleft()
            with suppress(OSError):
                server.sendall(data)


if __name__ == "__main__":
    serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
