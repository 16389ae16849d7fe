"""Keeps the GIDB configuration of a Cisco source in step with its name tables."""

import polars as pl

from infomart_assets.extract.files.gidb_rows import named_objects
from infomart_assets.extract.files.gidb_rows.call_replacement import scan_source_rows
from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.resource_names import ACTIVE_STATUS
from infomart_assets.model.ucce import site_tables as site
from infomart_assets.model.ucce.detail_codes import (
    UNKNOWN_CALL_TYPE,
    VOICE_DOMAIN,
    Ending,
    ObjectKind,
)
from infomart_assets.model.ucce.options import UNLISTED_ID_OFFSET
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.validation import with_datetime_columns
from resources.table import Table

_NAME_TABLES = {
    ObjectKind.AGENT: site.AGENT,
    ObjectKind.TEAM: site.AGENT_TEAM,
    ObjectKind.CALL_TYPE: site.CALL_TYPE,
    ObjectKind.SKILL_GROUP: site.SKILL_GROUP,
}
_ENDING_NAMES = {
    Ending.NON_AGENT.value: "Routed to no agent",
    Ending.RELEASED.value: "Released",
    Ending.ERROR.value: "Routing error",
    Ending.INCOMPLETE.value: "Incomplete call",
}
_ENABLED, _DISABLED = 1, 2
_AGENT_GROUP, _PERSON_IS_AGENT, _DELETED_STATUS = 1, 2, 2
_SITE_ID, _NAME = pl.col("SITE_ID"), pl.col("EnterpriseName")


class SiteObjects:
    """The DBIDs of a site's objects. Call `store_configuration` after any has been added."""

    def __init__(self, writer: IngestWriter) -> None:
        self._writer = writer
        self._all_sites = writer.transaction.scan(site.OBJECTS).collect()
        self.has_new_objects = False

    def _select_objects(self, kind: ObjectKind) -> pl.DataFrame:
        return self._all_sites.filter(pl.col(SOURCE) == self._writer.source.key, KIND=kind.value)

    def _read_table(self, table: Table) -> pl.DataFrame:
        return scan_source_rows(self._writer, table).collect()

    def ensure_dbids(self, kind: ObjectKind, site_ids: pl.Series) -> pl.Series:
        """Returns the DBID of each of `site_ids`, and adds the objects that have none."""
        site_ids, transaction = site_ids.cast(pl.Int32), self._writer.transaction
        new = site_ids.drop_nulls().unique().sort().to_frame("SITE_ID")
        new = new.filter(~_SITE_ID.is_in(self._select_objects(kind)["SITE_ID"].implode()))
        if not new.is_empty():
            used_ids = self._all_sites.filter(KIND=kind.value)["KEPT_ID"]
            is_free = _SITE_ID.is_between(1, UNLISTED_ID_OFFSET - 1) & ~_SITE_ID.is_in(
                used_ids.implode()
            )
            new = new.with_columns(
                KIND=pl.lit(kind.value),
                DBID=pl.row_index() + named_objects.reserve_dbids(transaction, new.height),
                KEPT_ID=pl.when(is_free).then(_SITE_ID),
            )
            added = transaction.append(site.OBJECTS, self._writer.with_source_key(new))
            self._all_sites, self.has_new_objects = pl.concat([self._all_sites, added]), True
        objects = self._select_objects(kind)
        return site_ids.replace_strict(
            objects["SITE_ID"], objects["DBID"], default=None, return_dtype=pl.Int32
        )

    def store_configuration(self) -> None:
        """Stores the agents, devices, teams and skills. An id without a name row gets a name."""
        for kind, table in _NAME_TABLES.items():
            self.ensure_dbids(kind, self._read_table(table)[table.key[1]])
        for kind, parent_kind in (
            (ObjectKind.MENU, ObjectKind.CALL_TYPE),
            (ObjectKind.SKILL, ObjectKind.SKILL_GROUP),
        ):
            self.ensure_dbids(parent_kind, self._select_objects(kind)["SITE_ID"])
        self.ensure_dbids(ObjectKind.ENDING, pl.Series(list(_ENDING_NAMES)))
        codes = Codes.from_options(self._writer.job.options)
        call_type_name = pl.when(_SITE_ID == UNKNOWN_CALL_TYPE).then(pl.lit("Unknown call type"))
        call_types, menus = (
            self._join_names(kind, site.CALL_TYPE, "Call type").with_columns(
                NAME=pl.coalesce(call_type_name, "NAME")
            )
            for kind in (ObjectKind.CALL_TYPE, ObjectKind.MENU)
        )
        endings = self._select_objects(ObjectKind.ENDING).with_columns(
            ID="DBID", NAME=_SITE_ID.replace_strict(_ENDING_NAMES), STATE=_ENABLED
        )
        devices = (
            (call_types, codes.device_queue),
            (menus.with_columns(pl.col("NAME") + " (menu)"), codes.device_ivr_port),
            (self._name_skill_groups(ObjectKind.SKILL_GROUP), codes.device_routing_point),
            (endings, codes.device_routing_point),
        )
        teams = self._join_names(ObjectKind.TEAM, site.AGENT_TEAM, "Team")
        rows_by_table = {
            gidb.GC_AGENT: self._build_agents(),
            gidb.GC_ENDPOINT: pl.concat(
                rows.select("ID", "STATE", DN="NAME", TYPE=device_type[0])
                for rows, device_type in devices
            ),
            gidb.GC_GROUP: teams.with_columns(TYPE=_AGENT_GROUP),
            gidb.GC_SKILL: self._name_skill_groups(ObjectKind.SKILL),
        }
        for table, rows in rows_by_table.items():
            self._replace_rows(
                table, rows.with_columns(TENANTID=named_objects.TENANT, STATUS=ACTIVE_STATUS)
            )

    def _join_names(self, kind: ObjectKind, table: Table, label: str) -> pl.DataFrame:
        rows = self._select_objects(kind).select("SITE_ID", ID="DBID")
        rows = rows.join(
            self._read_table(table), left_on="SITE_ID", right_on=table.key[1], how="left"
        )
        is_deleted = pl.col("Deleted") == "Y" if "Deleted" in table.schema else pl.lit(False)
        return rows.with_columns(
            NAME=_NAME.fill_null(pl.format(f"{label} {{}}", _SITE_ID)),
            STATE=pl.when(is_deleted).then(_DISABLED).otherwise(_ENABLED),
        )

    def _name_skill_groups(self, kind: ObjectKind) -> pl.DataFrame:
        """A precision queue's skill groups have generated names, so they get the queue's."""
        queues = self._read_table(site.PRECISION_QUEUE).select("PrecisionQueueID", queue_name=_NAME)
        rows = self._join_names(kind, site.SKILL_GROUP, "Skill group")
        return rows.join(queues, "PrecisionQueueID", "left").with_columns(
            NAME=pl.coalesce("queue_name", "NAME")
        )

    def _build_agents(self) -> pl.DataFrame:
        persons = self._read_table(site.PERSON).select("PersonID", "FirstName", "LastName")
        agents = self._join_names(ObjectKind.AGENT, site.AGENT, "Agent")
        return agents.join(persons, "PersonID", "left").select(
            *("ID", "STATE"),
            USERNAME="NAME",
            FIRSTNAME="FirstName",
            LASTNAME="LastName",
            EMPLOYEEID="PeripheralNumber",
            TYPE=_PERSON_IS_AGENT,
        )

    def store_memberships(self, timestamp: int | None) -> None:
        """Cisco's members have no dates, so a change of team or skill group is dated `timestamp`.

        With `timestamp` None, the members count for all history.
        """
        teams = self._read_table(site.AGENT_TEAM_MEMBER)
        other_media = self._read_table(site.SKILL_GROUP).filter(pl.col("MRDomainID") > VOICE_DOMAIN)
        skills = self._read_table(site.SKILL_GROUP_MEMBER).join(
            other_media, left_on="SkillGroupSkillTargetID", right_on="SkillTargetID", how="anti"
        )
        links_by_table = {
            gidb.GCX_GROUP_AGENT: {
                "GROUPID": self.ensure_dbids(ObjectKind.TEAM, teams["AgentTeamID"]),
                "AGENTID": self.ensure_dbids(ObjectKind.AGENT, teams["SkillTargetID"]),
            },
            gidb.GCX_SKILL_LEVEL: {
                "SKILLID": self.ensure_dbids(ObjectKind.SKILL, skills["SkillGroupSkillTargetID"]),
                "AGENTID": self.ensure_dbids(ObjectKind.AGENT, skills["AgentSkillTargetID"]),
            },
        }
        for table, columns in links_by_table.items():
            self._update_links(table, pl.DataFrame(columns), timestamp)

    def _update_links(self, table: Table, current: pl.DataFrame, timestamp: int | None) -> None:
        stored, is_open = self._read_table(table), pl.col("DELETED_TS").is_null()
        open_links = stored.filter(is_open)
        # The first members that are read have been members for an unknown time.
        start = timestamp if len(stored) else None
        started = current.join(open_links, current.columns, "anti").sort(current.columns)
        started = started.with_columns(
            ID=pl.row_index() + stored.height + 1,
            STATUS=ACTIVE_STATUS,
            SLEVEL=1,
            CREATED_TS=pl.lit(start, pl.Int64),
        )
        ended = open_links.join(current, current.columns, "anti").with_columns(
            STATUS=_DELETED_STATUS, DELETED_TS=pl.lit(timestamp or 0, pl.Int64)
        )
        rows = [table.conform(with_datetime_columns(links, table)) for links in (started, ended)]
        self._writer.store(table, pl.concat(rows))

    def _replace_rows(self, table: Table, rows: pl.DataFrame) -> None:
        rows = self._writer.with_source_key(rows).sort("ID")
        change = self._writer.transaction.replace(table, self._read_table(table), rows)
        self._writer.enqueue_transforms(table, change)
