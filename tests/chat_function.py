"""A WebSocket server that echoes, closes when it is told to, and notes how each socket ended."""

import os
from pathlib import Path

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve


def greet(socket, request):
    if request.path == "/private":
        return socket.respond(403, "members only")
    return None


def chat(socket):
    try:
        socket.send(" ".join(sorted(name.lower() for name in socket.request.headers)))
        while (message := socket.recv()) != "close":
            if message == "crash":
                socket.socket.shutdown(2)
            socket.send(message)
        socket.close(4002, "told to")
    except ConnectionClosed as closed:
        code = closed.rcvd.code if closed.rcvd else 1006
        Path(f"{socket.request.path[1:]}.{code}").touch()


port = int(os.environ["PORT"])
with serve(chat, "127.0.0.1", port, process_request=greet, ping_interval=None, max_size=None) as server:
    server.serve_forever()
