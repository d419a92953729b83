"""A planted fault: `titancheck serve`, but it logs each request's headers, and dies at the twentieth."""

import itertools
import os
import signal
import sys

from starlette.applications import Starlette

from titancheck import cli

handle, requests = Starlette.__call__, itertools.count(1)


async def handle_or_die(self, scope, receive, send):
    if scope.get("method") == "POST":
        print(scope["headers"], flush=True)
        if next(requests) == 20:
            os.kill(os.getpid(), signal.SIGKILL)
    await handle(self, scope, receive, send)


Starlette.__call__ = handle_or_die
sys.exit(cli.main(["serve", *sys.argv[1:]]))
