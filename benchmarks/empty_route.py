"""A route that reads its request and does nothing, on the web server that `tfrl serve` uses.

python -m benchmarks.empty_route asgi|starlette
"""

import socket
import sys

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

BODY = b'{"predictions":[]}'
HEADERS = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(BODY))]


async def function(scope: Scope, receive: Receive, send: Send) -> None:
    await receive()
    await send({"type": "http.response.start", "status": 200, "headers": HEADERS})
    await send({"type": "http.response.body", "body": BODY})


async def route(request: Request) -> Response:
    await request.body()
    return Response(BODY, media_type="application/json")


def main() -> None:
    apps = {
        "asgi": function,
        "starlette": Starlette(routes=[Route("/m:predict", route, methods=["POST"])]),
    }
    options = {"access_log": False, "proxy_headers": False, "server_header": False}
    config = uvicorn.Config(apps[sys.argv[1]], log_level="warning", lifespan="off", **options)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/m", flush=True)
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
