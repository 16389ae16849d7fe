"""Two sites' IDBs in PostgreSQL, which fill as time passes. The near site has a redundant pair."""

from datetime import date

from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_tables import IDB_TABLES
from infomart_assets.simulator import names, write
from infomart_assets.simulator.centre import Centre
from resources.urls import parse_url
from tests.support import multi_site
from tests.support.postgres import execute_sql

MEMBERS = {"near-a": "near", "near-b": "near", "far": "far"}
_SWITCHES = {"near": names.SWITCH, "far": multi_site.FAR_SWITCH}
_HOUR = 3600


class Sites:
    def __init__(self, server, calls, seed):
        # The days span New Year, which ends a period at every level.
        centre = Centre.from_volume(calls, 2, seed, date(2025, 12, 31))
        site_rows = multi_site.split_sites(multi_site.simulate_voice(centre), centre)
        self._rows = dict(zip(_SWITCHES, site_rows, strict=True))
        self._time_range = (centre.get_day_start(0) - 60, centre.get_day_start(2) + 4 * _HOUR)
        self._starts = site_rows[0][gidb.G_CALL]["CREATED_TS"].sort()
        self._server = server
        self._urls = {member: server.create_database() for member in MEMBERS}
        for url in self._urls.values():
            write.create_tables(parse_url(url))

    def add_sources(self, mart):
        for member, site in MEMBERS.items():
            add_idb(mart, member, self._urls[member], site if site != member else None)

    def advance(self, fraction):
        """Advances to the time when `fraction` of the calls have begun; at 1, to the end."""
        now = (
            self._starts[int(fraction * len(self._starts))] if fraction < 1 else self._time_range[1]
        )
        visible_rows = {
            site: multi_site.build_icon_tables(rows, site, _SWITCHES[site], [self._time_range], now)
            for site, rows in self._rows.items()
        }
        for member, url in self._urls.items():
            tables = visible_rows[MEMBERS[member]]
            execute_sql(url, "".join(f"DELETE FROM {IDB_TABLES[table].name};" for table in tables))
            write.insert_batch(parse_url(url), tables)

    def disconnect(self, member):
        self._allow_connections(member, False)
        sessions = f"pg_stat_activity WHERE datname = '{parse_url(self._urls[member]).database}'"
        execute_sql(
            self._server.url("postgres"), f"SELECT pg_terminate_backend(pid) FROM {sessions}"
        )

    def reconnect(self, member):
        self._allow_connections(member, True)

    def _allow_connections(self, member, allowed):
        name = parse_url(self._urls[member]).database
        execute_sql(
            self._server.url("postgres"), f"ALTER DATABASE {name} ALLOW_CONNECTIONS {allowed}"
        )
