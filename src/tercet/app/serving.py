"""`serve`: the app, on this machine only."""

import contextlib
import secrets
import socket
from collections.abc import Callable
from typing import Any

import uvicorn

from tercet.api.arguments import PathLike
from tercet.app.bench import Bench
from tercet.app.routes import build_app
from tercet.errors import TercetError
from tercet.index.opened import Index
from tercet.runs.opening import ModelLike
from tercet.runtime.console import say
from tercet.runtime.plugins import Plugins, allow

_HOST = "127.0.0.1"


def serve(
    index: PathLike,
    *,
    port: int = 0,
    run: ModelLike | None = None,
    data: PathLike | None = None,
    device: str | None = None,
    ready: Callable[[dict[str, Any]], object] | None = None,
    plugins: Plugins = (),
) -> dict[str, Any]:
    """It prints its address, and runs until Ctrl-C. Port 0 is any free one. `ready` is given the address as `url`, in
    place of the printing.
    """
    allow(plugins)
    bench, token = Bench(Index(index, run, data, device)), secrets.token_urlsafe(24)
    try:
        listener = socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        raise TercetError(f"Cannot listen on port {port}: {error}. Leave out --port, for any free one.") from error
    result = {"url": f"http://{_HOST}:{listener.getsockname()[1]}/?token={token}", "marks": str(bench.marks.path)}
    config = uvicorn.Config(
        build_app(bench, token), lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=2
    )
    with listener, contextlib.suppress(KeyboardInterrupt):
        say(f"Open this address in a browser. Marks go to {bench.marks.path.name} as you make them. Ctrl-C stops.")
        if ready is None:
            print(result["url"], flush=True)
        else:
            ready(result)
        uvicorn.Server(config).run([listener])
    return result
