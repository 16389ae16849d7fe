"""RESOURCE_: agents and devices, from the configuration or as placeholders until it comes."""

import polars as pl

from infomart_assets.model.core.configured_dimensions import DEVICE, IDENTITY, PERSON
from infomart_assets.model.core.dimensions import RESOURCE, UNKNOWN
from infomart_assets.model.core.fixed_rows import with_codes
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_namespace import get_namespace_index
from infomart_assets.model.ucce.options import UNLISTED_ID_OFFSET
from infomart_assets.runtime.inferred_members import allocate_keys
from infomart_assets.runtime.resource_matching import identify_imported_resources
from resources.transaction import Change, Transaction

_KEY, _NAME, _DBID = "RESOURCE_KEY", "RESOURCE_NAME", "RESOURCE_CFG_DBID"
_NAMESPACE = get_namespace_index(pl.col("TENANT_KEY")).alias("namespace")
"""Names, like DBIDs, identify a resource only within one configuration."""
_SCOPED_NAME = (_NAME, "namespace")


def _build_device_type_columns(number: pl.Expr, codes: Codes) -> dict[str, pl.Expr]:
    kinds = {
        ("Other", "Extension"): codes.device_extension,
        ("Other", "ACDPosition"): codes.device_position,
        ("Queue", "ACDQueue"): codes.device_queue,
        ("Queue", "VirtualQueue"): codes.device_virtual_queue,
        ("RoutingPoint", "RoutingPoint"): codes.device_routing_point,
        ("IVRPort", "VoiceTreatmentPort"): codes.device_ivr_port,
    }
    return {
        column: number.replace_strict(
            {code: kind[index] for kind, numbers in kinds.items() for code in numbers},
            default=other,
        )
        for index, (column, other) in enumerate(
            (("RESOURCE_TYPE", "Other"), ("RESOURCE_SUBTYPE", "Unspecified"))
        )
    } | {"RESOURCE_CFG_TYPE_ID": pl.lit(DEVICE, pl.Int32)}


_AGENT = {
    "RESOURCE_TYPE": pl.lit("Agent"),
    "RESOURCE_SUBTYPE": pl.lit("Agent"),
    "RESOURCE_CFG_TYPE_ID": pl.lit(PERSON, pl.Int32),
}


def build_configured_rows(
    agents: pl.DataFrame, devices: pl.DataFrame, switches: pl.DataFrame, codes: Codes
) -> pl.DataFrame:
    """Returns RESOURCE_ rows, without keys, for the configured persons and devices."""
    common = {
        _DBID: pl.col("ID"),
        "TENANT_KEY": pl.col("TENANTID"),
        "GMT_START_TIME": pl.col("CREATED"),
        "GMT_END_TIME": pl.col("DELETED"),
    }
    full_name = pl.concat_str("LASTNAME", "FIRSTNAME", separator=", ", ignore_nulls=True)
    agent_rows = agents.select(
        **common,
        **_AGENT,
        RESOURCE_NAME="USERNAME",
        AGENT_NAME=pl.when(full_name != "")
        .then(pl.format("{} ({})", full_name, "USERNAME"))
        .otherwise("USERNAME"),
        AGENT_FIRST_NAME="FIRSTNAME",
        AGENT_LAST_NAME="LASTNAME",
        EMPLOYEE_ID="EMPLOYEEID",
    )
    switch_names = switches.select(SWITCHID="ID", SWITCH_NAME="NAME")
    device_rows = devices.join(switch_names, "SWITCHID", "left").select(
        "SWITCH_NAME",
        **common,
        **_build_device_type_columns(pl.col("TYPE"), codes),
        RESOURCE_NAME=pl.coalesce("DN", "NAME"),
        RESOURCE_ALIAS="NAME",
        SWITCH_DBID="SWITCHID",
    )
    return with_codes(RESOURCE, pl.concat([agent_rows, device_rows], how="diagonal")).sort(IDENTITY)


def store_configured(
    transaction: Transaction, rows: pl.DataFrame, site_ids: dict[int, int]
) -> Change:
    """Upserts `rows`. An object keeps its key, or takes the key of its placeholder.

    `site_ids` has the ids of Cisco agents by DBID. A new agent takes its id as its key, if unused.
    """
    stored = identify_imported_resources(transaction, transaction.scan(RESOURCE).collect(), rows)
    placeholders = stored.filter(pl.col(_DBID).is_null(), pl.col(_KEY) > 0).select(
        _NAME, IDENTITY[0], _NAMESPACE, adopted=_KEY
    )
    rows = (
        rows.with_columns(_NAMESPACE)
        .join(stored.select(*IDENTITY, _KEY), IDENTITY, "left", maintain_order="left")
        .join(placeholders, [_NAME, IDENTITY[0], "namespace"], "left", maintain_order="left")
        .with_columns(adopted=pl.when(pl.col(_KEY).is_null()).then("adopted"))
        .with_columns(
            pl.col(_KEY).fill_null(pl.when(pl.col("adopted").is_first_distinct()).then("adopted"))
        )
    )
    used_keys = stored.select(_KEY)
    if site_ids:
        site_id = pl.col(_DBID).replace_strict(site_ids, default=None, return_dtype=pl.Int32)
        is_unused = ~site_id.is_in(used_keys[_KEY].implode())
        rows = rows.with_columns(pl.col(_KEY).fill_null(pl.when(is_unused).then(site_id)))
        # Other keys are allocated above every id that the site may assign later.
        used_keys = used_keys.clear(1).fill_null(UNLISTED_ID_OFFSET).vstack(used_keys)
    new = rows.filter(pl.col(_KEY).is_null())
    new = new.with_columns(allocate_keys(used_keys, _KEY, new.height))
    return transaction.upsert(RESOURCE, pl.concat([rows.drop_nulls(_KEY), new]))


class ResourceKeys:
    """Resolves the resources that calls reference to keys, adding placeholders as needed."""

    def __init__(self, transaction: Transaction, codes: Codes) -> None:
        self._transaction = transaction
        self._codes = codes
        self.stored = transaction.scan(RESOURCE).collect()

    def resolve_agent_keys(self, rows: pl.DataFrame, dbid: pl.Expr, tenant: pl.Expr) -> pl.Series:
        """Returns the RESOURCE_KEY for each `dbid`; null where there is no agent."""
        references = rows.select(dbid=pl.when(dbid > 0).then(dbid), TENANT_KEY=tenant)
        new = self._find_missing(references, PERSON).with_columns(
            **_AGENT, RESOURCE_NAME=pl.format("Agent {}", "dbid")
        )
        self._add_placeholders(new)
        return self._lookup_keys(references["dbid"], PERSON)

    def resolve_device_keys(
        self, rows: pl.DataFrame, dbid: pl.Expr, name: pl.Expr, kind: pl.Expr, tenant: pl.Expr
    ) -> pl.Series:
        """Returns each RESOURCE_KEY by `dbid`, else by `name`; UNKNOWN if both are missing."""
        references = rows.select(
            dbid=pl.when(dbid > 0).then(dbid), RESOURCE_NAME=name, kind=kind, TENANT_KEY=tenant
        )
        kinds = _build_device_type_columns(pl.col("kind"), self._codes)
        placeholder_name = pl.col(_NAME).fill_null(pl.format("Device {}", "dbid"))
        self._add_placeholders(
            self._find_missing(references, DEVICE).with_columns(placeholder_name, **kinds)
        )
        self._name_placeholders(references, kinds)
        keys = self._lookup_keys(references["dbid"], DEVICE)
        without_dbid = references.filter(pl.col("dbid").is_null(), pl.col(_NAME) != "")
        if not without_dbid.is_empty():
            new = without_dbid.with_columns(_NAMESPACE).unique(_SCOPED_NAME).sort(_SCOPED_NAME)
            new = new.join(self._get_device_names(), _SCOPED_NAME, "anti", maintain_order="left")
            self._add_placeholders(new.with_columns(**kinds))
            matches = references.select(_NAME, _NAMESPACE).join(
                self._get_device_names(), _SCOPED_NAME, "left", maintain_order="left"
            )
            keys = keys.fill_null(matches[_KEY])
        return keys.fill_null(UNKNOWN)

    def _get_device_names(self) -> pl.DataFrame:
        """Returns the key of each scoped name. A configured device precedes a placeholder."""
        devices = self._filter_by_type(DEVICE).sort(_DBID, nulls_last=True)
        return devices.select(_NAME, _NAMESPACE, _KEY).unique(_SCOPED_NAME, keep="first")

    def _name_placeholders(self, references: pl.DataFrame, kinds: dict[str, pl.Expr]) -> None:
        """A login or a link gives only a device's DBID, where a call gives its name and kind."""
        unnamed = self._filter_by_type(DEVICE).filter(
            pl.col(_NAME) == pl.format("Device {}", _DBID)
        )
        if unnamed.is_empty():
            return
        named_devices = (
            references.filter(pl.col(_NAME) != "").sort(_NAME).unique("dbid", keep="first")
        )
        rows = named_devices.rename({"dbid": _DBID}).join(unnamed.select(_KEY, _DBID), _DBID)
        if not rows.is_empty():
            self._transaction.upsert(RESOURCE, with_codes(RESOURCE, rows.with_columns(**kinds)))
            self.stored = self._transaction.scan(RESOURCE).collect()

    def _filter_by_type(self, cfg_type: int) -> pl.DataFrame:
        return self.stored.filter(RESOURCE_CFG_TYPE_ID=cfg_type)

    def _find_missing(self, references: pl.DataFrame, cfg_type: int) -> pl.DataFrame:
        existing_dbids = self._filter_by_type(cfg_type).select(dbid=_DBID)
        return (
            references.drop_nulls("dbid")
            .join(existing_dbids, "dbid", "anti")
            .unique("dbid")
            .sort("dbid")
        )

    def _lookup_keys(self, dbids: pl.Series, cfg_type: int) -> pl.Series:
        resources = self._filter_by_type(cfg_type).drop_nulls(_DBID)
        return dbids.replace_strict(
            resources[_DBID], resources[_KEY], default=None, return_dtype=pl.Int32
        )

    def _add_placeholders(self, new: pl.DataFrame) -> None:
        if not new.is_empty():
            new = new.rename({"dbid": _DBID}).with_columns(
                allocate_keys(self.stored, _KEY, new.height)
            )
            added = self._transaction.append(RESOURCE, with_codes(RESOURCE, new))
            self.stored = pl.concat([self.stored, added])
