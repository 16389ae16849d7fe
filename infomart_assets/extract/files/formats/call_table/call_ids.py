"""Assigns the RECORD_ID under which each row of a call table is stored."""

import secrets
from functools import partial

import polars as pl

from infomart_assets.extract.files.digests import hash_with_secret
from infomart_assets.extract.files.formats.call_table.records import MASKED_ID, PHASES
from infomart_assets.extract.files.gidb_rows.call_replacement import scan_nearby_rows
from infomart_assets.extract.files.loader import INPUT
from infomart_assets.model.core.time_limits import MAX_CORRECTION_SHIFT
from infomart_assets.model.formats.call_table import STG_CALL_RECORD
from infomart_assets.runtime.ingest_writer import IngestWriter
from resources.state import StateKey
from resources.transaction import Transaction

RECORD_ID = pl.col("RECORD_ID")
CALLER_NUMBER = pl.when(pl.col("CALLER").str.contains(r"\d")).then("CALLER")
"""Null for a withheld number such as `anonymous`, which identifies no call."""
MIN_NUMBER_LENGTH = 5
_REUSE_MARKER = "~~"
"""Separates a reused id from the suffix that distinguishes its calls."""
_BASE_ID = RECORD_ID.str.splitn(_REUSE_MARKER, 2).struct[0]
_MIN_SHARED_IDS = 3
"""Fewer shared ids with nearby starts are no evidence that a file numbers its calls anew."""
_MAX_NEARBY_SECONDS = 600


_SECRET_STATE = StateKey[str | None]("call-id-secret-{}", None)


def hash_ids(transaction: Transaction, source_key: int, record_ids: pl.Series) -> pl.Series:
    """Returns each id with its day kept, and the rest replaced by a keyed hash."""
    if not (secret := transaction.get_state(_SECRET_STATE.format(source_key))):
        transaction.set_state(_SECRET_STATE.format(source_key), secret := secrets.token_hex(32))
    return record_ids.str.extract(r"^([^/]*/)") + hash_with_secret(record_ids, secret)


def is_in_id(column: str) -> pl.Expr:
    """Tests whether RECORD_ID contains the number in `column`."""
    is_number = pl.col(column).str.len_chars() >= MIN_NUMBER_LENGTH
    contains_number = (
        RECORD_ID.str.splitn("/", 2).struct[1].str.contains(pl.col(column), literal=True)
    )
    return (is_number & contains_number).fill_null(False)


def _scan_nearby_rows(writer: IngestWriter, records: pl.DataFrame) -> pl.LazyFrame:
    return scan_nearby_rows(
        writer, STG_CALL_RECORD, records["START_TS"], MAX_CORRECTION_SHIFT, MAX_CORRECTION_SHIFT
    )


def hide_numbers(
    writer: IngestWriter, records: pl.DataFrame, is_built_from_number: bool
) -> pl.DataFrame:
    """Hashes the ids that hold a phone number, or all of them if `is_built_from_number`.

    A call that is already stored under another form of its id keeps that form.
    """
    transaction, source_key = writer.transaction, writer.source.key
    has_number = is_in_id("CALLER") | is_in_id("DIALLED") | is_built_from_number
    has_hashed_ids = transaction.get_state(_SECRET_STATE.format(source_key)) is not None
    if not (has_hashed_ids or MASKED_ID in records or records.select(has_number.any()).item()):
        return records
    hashed_id = pl.lit(hash_ids(transaction, source_key, records["RECORD_ID"]))
    stored_rows = _scan_nearby_rows(writer, records).select("RECORD_ID").collect()
    stored_ids = stored_rows["RECORD_ID"].implode()
    forms = [hashed_id, RECORD_ID, *([pl.col(MASKED_ID)] if MASKED_ID in records else [])]
    return records.with_columns(
        RECORD_ID=pl.coalesce(
            *(pl.when(form.is_in(stored_ids)).then(form) for form in forms),
            pl.when(has_number).then(hashed_id),
            RECORD_ID,
        )
    )


def hide_leg_numbers(
    writer: IngestWriter, legs: pl.DataFrame, is_built_from_number: bool
) -> pl.DataFrame:
    """Like `hide_numbers`, for both ids of each leg."""
    # Only the caller is tested, since all legs of a call must get the same result.
    is_number = pl.col("CALLER").str.len_chars() >= MIN_NUMBER_LENGTH
    has_number = is_number & pl.col("INITIAL_ID").str.contains(pl.col("CALLER"), literal=True)
    indices = (
        legs.select(has_number | pl.repeat(is_built_from_number, pl.len())).to_series().arg_true()
    )
    if indices.is_empty():
        return legs
    record_ids, call_ids = legs["RECORD_ID"].clone(), legs["INITIAL_ID"].clone()
    hash_values = partial(hash_ids, writer.transaction, writer.source.key)
    return legs.with_columns(
        record_ids.scatter(indices, hash_values(record_ids[indices])),
        call_ids.scatter(indices, hash_values("/" + call_ids[indices]).str.slice(1)),
    )


def match_corrected_calls(writer: IngestWriter, records: pl.DataFrame) -> pl.DataFrame:
    """For a table without ids: assigns a corrected call its synthetic id from another file.

    It has that call's start, queue and party, and its agent or its durations. The party is the
    caller's number, or else the agent. Most of the file's calls that have a party must have such a
    counterpart, since a customer can call twice in a minute.
    """
    stored_rows = scan_nearby_rows(writer, STG_CALL_RECORD, records["START_TS"]).collect()
    if stored_rows.is_empty() and records[INPUT].n_unique() == 1:
        return records
    stored_calls = _describe_calls(writer, stored_rows).with_columns(pl.lit(-1).alias(INPUT))
    new_calls = _describe_calls(writer, records).with_columns(records[INPUT].cast(pl.Int32))
    party = pl.coalesce("caller", "AGENT")
    calls = (
        pl.concat([stored_calls, new_calls.with_row_index("row_index")], how="diagonal")
        .filter(party.is_not_null())
        .with_columns(key=pl.struct("START_TS", "QUEUE", party).hash())
    )
    call_counts = dict(calls[INPUT].value_counts().rows())
    # An agent identifies no call where the starts are too coarse, such as dates without times.
    has_distinct_start = pl.struct(INPUT, "key").hash().is_unique() & (
        pl.min("START_TS").over(INPUT) < pl.max("START_TS").over(INPUT)
    )
    calls = (
        calls.filter(pl.col("caller").is_not_null() | (pl.col(INPUT) < 0) | has_distinct_start)
        .filter(pl.col("key").is_duplicated())
        .with_columns(is_shared=pl.col(INPUT) > pl.col(INPUT).min().over("key"))
    )
    shared_counts = dict(calls.filter("is_shared")[INPUT].value_counts().rows())
    calls = calls.filter(
        RECORD_ID.n_unique().over("key") > 1, pl.col("is_shared").any().over("key")
    )
    earlier_calls, record_ids = calls.filter(pl.col(INPUT) < 0), records["RECORD_ID"].clone()
    has_same_agent = pl.col("AGENT").eq_missing(pl.col("AGENT_earlier"))
    has_same_durations = pl.col("durations") == pl.col("durations_earlier")
    for file_calls in calls.filter(pl.col(INPUT) >= 0).sort(INPUT).partition_by(INPUT):
        input_index = file_calls[INPUT][0]
        is_correction = 2 * shared_counts.get(input_index, 0) > call_counts[input_index]
        is_identical = has_same_agent & has_same_durations
        pairs = (
            file_calls.join(earlier_calls, "RECORD_ID", "anti")
            .join(earlier_calls.join(file_calls, "RECORD_ID", "anti"), "key", suffix="_earlier")
            .filter((has_same_agent | has_same_durations) if is_correction else is_identical)
            .sort(~is_identical, ~has_same_durations, "row_index", "RECORD_ID_earlier")
            .unique("row_index", keep="first", maintain_order=True)
            .unique("RECORD_ID_earlier", keep="first")
            .sort("row_index")
        )
        record_ids.scatter(pairs["row_index"], pairs["RECORD_ID_earlier"])
        resolved_calls = file_calls.with_columns(record_ids.gather(file_calls["row_index"]))
        earlier_calls = pl.concat([earlier_calls, resolved_calls])
    return records.with_columns(record_ids)


def _describe_calls(writer: IngestWriter, rows: pl.DataFrame) -> pl.DataFrame:
    """Returns the values that distinguish calls, masked and erased as they would be stored."""
    return writer.transaction.redact_rows(STG_CALL_RECORD, STG_CALL_RECORD.conform(rows)).select(
        "RECORD_ID",
        "START_TS",
        "QUEUE",
        "AGENT",
        caller=CALLER_NUMBER,
        durations=pl.struct(PHASES).hash(),
        base_id=_BASE_ID,
    )


def separate_reused_ids(writer: IngestWriter, records: pl.DataFrame) -> pl.DataFrame:
    """Adds a suffix to each id that another file uses for a different call."""
    has_same_id = _BASE_ID.is_in(records["RECORD_ID"].implode())
    stored_rows = _scan_nearby_rows(writer, records).filter(has_same_id).collect()
    if stored_rows.is_empty() and records["RECORD_ID"].hash().n_unique() == records.height:
        return records

    earlier_calls = _describe_calls(writer, stored_rows)
    new_calls = _describe_calls(writer, records).with_columns(records[INPUT])
    new_calls = new_calls.with_row_index("row_index")
    is_contested = pl.col("base_id").is_in(_find_contested_ids(earlier_calls, new_calls).implode())
    is_shared = pl.col("base_id").is_in(earlier_calls["base_id"].implode()) | (
        pl.col(INPUT) > pl.col(INPUT).min().over("base_id")
    )
    shared_counts = dict(new_calls.filter(is_shared)[INPUT].value_counts().rows())
    earlier_calls, record_ids = earlier_calls.filter(is_contested), records["RECORD_ID"].clone()
    for file_calls in new_calls.filter(is_contested).sort(INPUT).partition_by(INPUT):
        shared_count = shared_counts.get(file_calls[INPUT][0], 0)
        resolved_calls = _resolve_ids(file_calls, earlier_calls, shared_count)
        resolved_calls = resolved_calls.sort("row_index")
        record_ids.scatter(resolved_calls["row_index"], resolved_calls["RECORD_ID"])
        earlier_calls = pl.concat([earlier_calls, resolved_calls[earlier_calls.columns]])
    return records.with_columns(record_ids)


def _find_contested_ids(earlier_calls: pl.DataFrame, new_calls: pl.DataFrame) -> pl.Series:
    """Returns the ids whose rows disagree on the start, the queue or the suffix."""
    calls = pl.concat([earlier_calls, new_calls[earlier_calls.columns]])
    variants = calls.select("base_id", pl.struct("RECORD_ID", "START_TS", "QUEUE").hash()).unique()
    return variants.filter(pl.col("base_id").is_duplicated())["base_id"]


def _resolve_ids(
    file_calls: pl.DataFrame, earlier_calls: pl.DataFrame, shared_count: int
) -> pl.DataFrame:
    """Assigns each of one file's contested calls the id of its matching earlier call, or a new id.

    `shared_count` is the number of the file's ids that an earlier call has, contested or not.
    """
    start_differs, queue_differs, agent_differs, durations_differ = (
        pl.col(column).ne_missing(pl.col(f"{column}_earlier"))
        for column in ("START_TS", "QUEUE", "AGENT", "durations")
    )
    # Null where either call has no number.
    caller_differs = pl.col("caller") != pl.col("caller_earlier")
    has_moved = start_differs | queue_differs
    difference_count = pl.sum_horizontal(start_differs, queue_differs, durations_differ)
    pairs = (
        file_calls.join(earlier_calls, "base_id", "left", suffix="_earlier")
        .sort(has_moved, caller_differs.fill_null(False), difference_count, "RECORD_ID_earlier")
        .unique("row_index", keep="first")
    )
    is_shared = pl.col("RECORD_ID_earlier").is_not_null()
    is_distant = (pl.col("START_TS") - pl.col("START_TS_earlier")).abs() > _MAX_NEARBY_SECONDS
    # Equal durations identify no call if all calls have them, as in a table without durations.
    has_uniform_durations = file_calls.height > 1 and file_calls["durations"].n_unique() == 1
    is_unlike = (difference_count > 1) | (
        (is_distant | (queue_differs & agent_differs))
        & caller_differs.is_null()
        & has_uniform_durations
    )
    unlike_count = pairs.filter(is_shared, is_unlike).height
    is_renumbered = 2 * unlike_count > shared_count
    has_other_caller = caller_differs.fill_null(
        is_renumbered & (is_distant | (unlike_count >= _MIN_SHARED_IDS))
    )
    # Even with equal numbers, which may be a trunk's.
    is_other_period = is_distant & (is_renumbered and unlike_count > 1)
    is_other_call = (has_moved & has_other_caller) | is_other_period
    suffixed_id = pl.format(
        f"{{}}{_REUSE_MARKER}{{}}/{{}}", "base_id", "START_TS", pl.col("QUEUE").fill_null("")
    )
    return pairs.with_columns(
        RECORD_ID=pl.when(~is_shared)
        .then("base_id")
        .when(is_other_call)
        .then(suffixed_id)
        .otherwise("RECORD_ID_earlier")
    )
