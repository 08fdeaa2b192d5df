"""Listen on the loopback address, in a thread. The caller's thread is left to do the MLX work."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import uvicorn

from rvc_mlx import storage
from rvc_mlx.errors import RvcError
from rvc_mlx.studio.app import create_app
from rvc_mlx.studio.state import Studio

ADDRESS = "127.0.0.1"
CLOSING_SECONDS = 2


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((ADDRESS, port))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise RvcError(f"Could not listen on port {port}: {cause}. Choose another with --port.") from error


@contextmanager
def _alone_in_workspace(studio: Studio) -> Iterator[None]:
    """Two studios would sweep away each other's temporary files."""
    lock_file = studio.workspace.studio / ".lock"
    with ExitStack() as stack:
        try:
            stack.enter_context(storage.holding(lock_file))
        except storage.Held as error:
            raise RvcError(
                f"A studio is already open on {studio.workspace.root}. "
                "Use its page, or stop it, or give another --workspace."
            ) from error
        storage.remove(studio.scratch)
        stack.callback(storage.remove, studio.scratch)
        yield


@contextmanager
def serving(studio: Studio, port: int) -> Iterator[str]:
    """Answer requests for the length of the block, and yield the page's address. Port 0 is any free one."""
    config = uvicorn.Config(
        create_app(studio),
        log_config=None,
        log_level=logging.ERROR if os.environ.get("RVC_MLX_DEBUG") else logging.CRITICAL,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=CLOSING_SECONDS,
    )
    server = uvicorn.Server(config)
    with _alone_in_workspace(studio), _listen(port) as listener:
        address = f"http://{ADDRESS}:{listener.getsockname()[1]}/"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield address
        finally:
            studio.worker.close()
            server.should_exit = True
            thread.join()
