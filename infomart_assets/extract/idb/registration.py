"""Validates a new IDB, and changes an IDB's address or its configuration namespace."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial

import polars as pl
import sqlalchemy as sa

from infomart_assets.extract.idb import configuration_matching as matching
from infomart_assets.extract.idb.coverage import PROVIDERS
from infomart_assets.extract.idb.ha_merge import MEMBER_STEP
from infomart_assets.extract.idb.idb_reader import Idb
from infomart_assets.extract.idb.idb_samples import DatabaseSample, IdbSample, StoredSample
from infomart_assets.extract.idb.namespaces import (
    Assignment,
    SampledSite,
    allocate_namespace,
    assign_namespace,
    check_not_duplicate,
    choose_namespace,
)
from infomart_assets.mart import Mart
from infomart_assets.model.core import gidb, settings
from infomart_assets.model.core.idb_namespace import get_dbid_columns
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.runtime.invalidation import request_transform
from infomart_assets.runtime.job_run import EXTRACT, JobRun
from infomart_assets.runtime.source_registry import (
    IDB,
    Site,
    Source,
    get_idb_by_name,
    get_namespace,
    get_site,
    is_namespace_confirmed,
    list_sites,
    list_sources,
    update_url,
)
from infomart_assets.runtime.validation import with_datetime_columns
from resources.errors import MartError, SourceError
from resources.source_db import SourceDatabase
from resources.table import Table
from resources.transaction import Transaction
from resources.urls import (
    parse_url,
    split_schema,
    store_password,
    with_password,
    with_schema,
    without_password,
)
from resources.windows import get_bounding_window

_LINK_TABLES = (gidb.GCX_GROUP_AGENT, gidb.GCX_GROUP_ENDPOINT, gidb.GCX_SKILL_LEVEL)


def parse_idb_url(address: str, schema: str | None, default_schema: str | None) -> sa.URL:
    """`default_schema` applies if `schema` is None, and `address` has none and is not SQLite's."""
    url = parse_url(address)
    if schema is None and not split_schema(url)[1] and url.get_backend_name() != "sqlite":
        schema = default_schema
    return with_schema(url, schema)


def inspect_new_idb(
    mart: Mart, source: Source, url: sa.URL, same_configuration_as: str | None, is_separate: bool
) -> Assignment:
    """Returns the namespace of the IDB at `url`. Raises MartError if it cannot be added."""
    check_unique(mart, source)
    with _open_sample(mart, source, url) as sample, _sample_sites(mart) as others:
        for other in others:
            if source.ha_set and source.ha_set == other.site.members[0].ha_set:
                other_sites = [entry for entry in others if entry is not other]
                check_not_duplicate(source.name, sample, other.namespace, other_sites)
                return _join_ha_set(
                    mart, source.name, sample, other, same_configuration_as, is_separate
                )
        if same_configuration_as or is_separate:
            return _apply_choice(mart, source.name, sample, others, same_configuration_as)
        return choose_namespace(source.name, sample, others)


def set_idb_url(mart: Mart, name: str, address: str, schema: str | None = None) -> None:
    """Keeps the cursors. Extraction rereads a table whose last read row is not the same there."""
    source = get_idb_by_name(mart, name)
    _, stored_schema = split_schema(sa.make_url(source.url or ""))
    url = parse_idb_url(address, schema, stored_schema or mart.options.get(settings.DEFAULT_SCHEMA))
    source = replace(source, url=without_password(url))
    check_unique(mart, source)
    site = get_site(mart, source)
    with _open_sample(mart, source, url) as sample, _sample_sites(mart, site) as others:
        namespace = get_namespace(mart.control, site.key)
        stored_sample = StoredSample(mart.lake.take_snapshot(), site, namespace)
        _check_continuation(site, source, stored_sample, sample)
        check_not_duplicate(source.name, sample, namespace, others)
        new_links = {
            table: namespace.encode_rows(table, sample.read_table(table)) for table in _LINK_TABLES
        }

    def change_url(transaction: Transaction) -> None:
        update_url(source, transaction)
        latest_ts = max(member.latest_data_ts or 0 for member in site.members)
        for table, rows in new_links.items():
            _preserve_links(transaction, source, table, rows, latest_ts)

    store_password(url, mart.home, source.password_name)
    with JobRun(mart, EXTRACT) as job:
        job.transact(change_url)


def _preserve_links(
    transaction: Transaction, source: Source, table: Table, new_rows: pl.DataFrame, latest_ts: int
) -> None:
    """If `new_rows` reuse stored row numbers for other links, gives the stored links negative ones.

    Extraction would otherwise overwrite the membership history. Open links end after `latest_ts`.
    """
    stored_rows = transaction.scan(table).filter(pl.col(SOURCE) == source.key).collect()
    identity = ["ID", "CREATED_TS", *get_dbid_columns(table)]
    reused_rows = stored_rows.join(new_rows, "ID", "semi")
    if reused_rows.join(new_rows, identity, "anti", nulls_equal=True).is_empty():
        return
    renumbered_rows = stored_rows.with_columns(
        pl.col("ID") - pl.max("ID") - 1,
        pl.col("DELETED_TS").fill_null(pl.max_horizontal("CREATED_TS", latest_ts + 1)),
    )
    change = transaction.replace(table, stored_rows, with_datetime_columns(renumbered_rows, table))
    request_transform(transaction, table, change)


def set_idb_configuration(mart: Mart, name: str, same_configuration_as: str | None) -> None:
    """Moves an IDB to the namespace of `same_configuration_as`, or with None to a separate one."""
    site = get_site(mart, get_idb_by_name(mart, name))
    with _sample_sites(mart) as sampled_sites:
        current = next(entry for entry in sampled_sites if entry.site.key == site.key)
        others = [entry for entry in sampled_sites if entry is not current]
        if same_configuration_as or any(other.namespace == current.namespace for other in others):
            assignment = _apply_choice(mart, name, current.sample, others, same_configuration_as)
        else:
            assignment = Assignment(current.namespace, is_confirmed=True)
    with JobRun(mart, EXTRACT) as job:
        job.transact(partial(assign_namespace, job, site, assignment))


def check_unique(mart: Mart, source: Source) -> None:
    for other in list_sources(mart):
        if other.key != source.key and other.name.lower() == source.name.lower():
            hint = " `infomart source set-url` changes its address." if other.kind == IDB else ""
            raise MartError(f"There is already a source named {other.name}.{hint}")
        if other.key != source.key and other.url == source.url:
            raise MartError(f"That database is already the source {other.name}.")


@contextmanager
def _open_sample(mart: Mart, source: Source, url: sa.URL) -> Iterator[IdbSample]:
    """Raises MartError unless the database at `url` is an IDB that can serve as `source`."""
    login_url = with_password(url, mart.home, source.password_name)
    with SourceDatabase(source.name, login_url) as database:
        idb = Idb(database)
        if source.ha_set and not any(gidb.DATA_SESSIONS[name] in idb.readers for name in PROVIDERS):
            raise MartError(
                f"Source {source.name} cannot join an HA set: it has no data-session tables, such"
                " as G_DSS_GCC_PROVIDER, to say what it covers."
            )
        yield DatabaseSample(idb)


@contextmanager
def _sample_sites(mart: Mart, excluded_site: Site | None = None) -> Iterator[list[SampledSite]]:
    """Samples each site from GIDB, or from its database if no event has been extracted yet."""
    with ExitStack() as connections:
        snapshot, sampled_sites = mart.lake.take_snapshot(), []
        for site in list_sites(mart):
            if excluded_site and site.key == excluded_site.key:
                continue
            namespace = get_namespace(mart.control, site.key)
            sample: IdbSample = StoredSample(snapshot, site, namespace)
            if site.active and not any(member.latest_data_ts for member in site.members):
                # An unreachable site gives no evidence, so a later cycle repeats the comparison.
                with suppress(SourceError):
                    database = connections.enter_context(site.active[0].open_database(mart))
                    sample = DatabaseSample(Idb(database))
            sampled_sites.append(SampledSite(site, namespace, sample))
        yield sampled_sites


def _apply_choice(
    mart: Mart,
    name: str,
    sample: IdbSample,
    others: list[SampledSite],
    same_configuration_as: str | None,
) -> Assignment:
    if not same_configuration_as:
        return Assignment(allocate_namespace(name, sample, others), is_confirmed=True)
    namespace = get_namespace(mart.control, get_idb_by_name(mart, same_configuration_as).key)
    check_not_duplicate(name, sample, namespace, others)
    return Assignment(namespace, is_confirmed=True)


def _join_ha_set(
    mart: Mart,
    name: str,
    sample: IdbSample,
    ha_site: SampledSite,
    same_configuration_as: str | None,
    is_separate: bool,
) -> Assignment:
    if same_configuration_as:
        peer = get_idb_by_name(mart, same_configuration_as)
        is_separate = get_namespace(mart.control, peer.key) != ha_site.namespace
    if is_separate:
        raise MartError(f"The members of the HA set {ha_site.site.name} share one configuration.")
    match = matching.compare_objects(sample, ha_site.sample)
    if match.relation == matching.Relation.SEPARATE and not same_configuration_as:
        raise MartError(
            f"Source {name} cannot join the HA set {ha_site.site.name}, since their configurations"
            f" differ: {match.reason}. If they do share a Configuration Server, add"
            f" --same-configuration-as {ha_site.site.members[0].name}."
        )
    is_confirmed = is_namespace_confirmed(mart.control, ha_site.site.key)
    return Assignment(ha_site.namespace, is_confirmed)


def _check_continuation(
    site: Site, source: Source, stored_sample: IdbSample, new_sample: IdbSample
) -> None:
    """Raises MartError if the new database's rows would overwrite or double stored ones."""
    match = matching.compare_objects(stored_sample, new_sample)
    if matching.has_reused_call_ids(stored_sample, new_sample):
        match = matching.Match(
            matching.Relation.SEPARATE, "it uses stored call ids for other calls"
        )
    if match.relation >= matching.Relation.AMBIGUOUS:
        raise MartError(
            f"That database does not continue source {source.name}: {match.reason}."
            " Register it under another name with `infomart source add`."
        )
    calls = matching.find_common_calls(stored_sample, new_sample)
    if calls.is_empty():
        return
    member_index = [member.key for member in site.members].index(source.key)
    for table, key in ((gidb.G_PARTY, "ID"), (gidb.G_PARTY_HISTORY, "PHID")):
        stored_rows, new_rows = (
            sample.read_first_rows(table, get_bounding_window(calls["CREATED_TS"]))
            for sample in (stored_sample, new_sample)
        )
        member_rows = stored_rows.filter(pl.col(key) // MEMBER_STEP == member_index).select(
            pl.col(key) % MEMBER_STEP, pl.col("PARTYID").str.strip_suffix(f"@{source.key}")
        )
        # G_PARTY is stored by PARTYID alone, so its row numbers may differ.
        identity = [name for name in table.key if name in member_rows.columns]
        match_count = member_rows.join(new_rows, identity, "semi").height
        if 2 * match_count < min(member_rows.height, new_rows.height):
            raise MartError(
                f"That database holds calls of source {source.name} under other party or row ids,"
                " so they would count twice. Add a redundant ICON's IDB with `infomart source add"
                " --ha-set`, or remove the source and add this database instead."
            )
