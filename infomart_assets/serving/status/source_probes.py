"""Checks between cycles that the sources can still be reached."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from infomart_assets.extract.iwd.servers import list_servers
from infomart_assets.extract.load.watched_paths import get_watches
from infomart_assets.mart import Mart
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import SITE_KINDS, set_source_state
from infomart_assets.runtime.watch_results import WatchResult, set_watch_result
from infomart_assets.serving.status.health import (
    DISABLED,
    UNREACHABLE,
    SourceHealth,
    get_source_health,
)
from resources.errors import MartError

PROBE = "source_health"
_MAX_CONCURRENT_PROBES = 16


def probe_sources(mart: Mart, healths: list[SourceHealth]) -> list[SourceHealth]:
    """Returns `healths`, with each database or watched path that does not answer as unreachable.

    Only a cycle clears that state, since a connection does not prove that a read succeeds.
    """
    with ThreadPoolExecutor(_MAX_CONCURRENT_PROBES) as pool:
        return list(pool.map(partial(_probe_source, mart), healths))


def record_unreachable_sources(mart: Mart) -> None:
    healths = get_source_health(mart)
    if failures := [health for health in probe_sources(mart, healths) if health not in healths]:
        with JobRun(mart, PROBE) as job:
            for source, _, _, error in failures:
                if source.name in get_watches(mart):
                    job.transact(partial(set_watch_result, source.name, WatchResult(False, error)))
                else:
                    job.transact(partial(set_source_state, source, "error", error))


def _probe_source(mart: Mart, health: SourceHealth) -> SourceHealth:
    if health.state in (DISABLED, UNREACHABLE):
        return health
    source = health.source
    try:
        if watch := get_watches(mart).get(source.name):
            watch.list_files()
        databases = [source.open_database(mart)] if source.kind in SITE_KINDS else []
        for server in list_servers(mart):
            if server.source.key == source.key:
                databases += map(server.open_database, server.urls)
        for database in databases:
            with database:
                pass
    except MartError as error:
        return health._replace(state=UNREACHABLE, error=str(error))
    return health
