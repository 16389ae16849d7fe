"""`dagster-webserver`, restricted to same-origin requests that name a loopback host."""

from dagster_webserver import cli
from dagster_webserver.webserver import DagsterWebserver
from starlette.middleware import Middleware

from infomart_assets.serving.web.access import LoopbackGuard

if __name__ == "__main__":
    # Dagster has no option for middleware, and its command line names this class directly.
    build_middleware = DagsterWebserver.build_middleware
    DagsterWebserver.build_middleware = lambda self: [  # type: ignore[method-assign]
        Middleware(LoopbackGuard),
        *build_middleware(self),
    ]
    cli.main()  # type: ignore[no-untyped-call]
