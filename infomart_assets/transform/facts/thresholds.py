"""Sets the flags that compare a fact's waits with the thresholds of its queue or medium."""

from datetime import date

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core import thresholds
from infomart_assets.model.core.dimensions import MEDIA_TYPE
from infomart_assets.model.core.unknown_phases import HAS_KNOWN_WAIT
from infomart_assets.runtime.resource_names import find_keys_by_name
from infomart_assets.transform.dimensions.resource_names import record_names_in_calls
from infomart_assets.transform.facts.common.interaction_facts import InteractionFacts
from infomart_assets.transform.facts.common.outcomes import ABANDONED_IN_QUEUE, ABANDONED_RESULTS
from resources.lake import Snapshot
from resources.options import Option
from resources.transaction import Transaction
from resources.windows import get_days_window


def extend_facts(mart: Mart, transaction: Transaction, facts: InteractionFacts) -> None:
    def build_threshold(option: Option[int], queue_key: pl.Expr) -> pl.Expr:
        return _build_threshold(mart, transaction, option, queue_key)

    queue, segments = pl.col("RESOURCE_KEY"), facts.segments
    record_names_in_calls(transaction, segments)
    last_queue = pl.col("MEDIATION_SEGMENT_ID").replace_strict(
        segments["MEDIATION_SEGMENT_ID"], segments["RESOURCE_KEY"], default=None
    )
    short = build_threshold(thresholds.SHORT_ABANDONED_THRESHOLD, last_queue)
    short_in_queue = build_threshold(thresholds.QUEUE_SHORT_ABANDONED_THRESHOLD, queue)
    answer = build_threshold(thresholds.QUEUE_ANSWER_THRESHOLD, queue)
    result, wait = pl.col("result"), pl.col("end") - pl.col("start")
    calls = facts.calls.drop_nulls("UNKNOWN_PHASES").group_by("ixn").agg(pl.max("UNKNOWN_PHASES"))
    unknown_phases = pl.col("ixn").replace_strict(
        calls["ixn"], calls["UNKNOWN_PHASES"], default=None, return_dtype=pl.Int32
    )
    facts.resources = facts.resources.with_columns(UNKNOWN_PHASES=unknown_phases).with_columns(
        SHORT_ABANDONED_FLAG=result.is_in(ABANDONED_RESULTS)
        & HAS_KNOWN_WAIT
        & (pl.col("end") - pl.col("waiting_since") < short)
    )
    facts.segments = segments.with_columns(UNKNOWN_PHASES=unknown_phases).with_columns(
        ANSWER_THRESHOLD=answer,
        MET_THRESHOLD_FLAG=pl.col("delivers") & HAS_KNOWN_WAIT & (wait + pl.col("rang") <= answer),
        SHORT_ABANDONED_FLAG=(result == ABANDONED_IN_QUEUE)
        & HAS_KNOWN_WAIT
        & (wait < short_in_queue),
    )


def _build_threshold(
    mart: Mart, snapshot: Snapshot, option: Option[int], queue_key: pl.Expr
) -> pl.Expr:
    """Precedence: queue over medium, then later date over earlier, then current name over
    former.
    """
    options = mart.options
    scopes: list[tuple[bool, bool, str, pl.Expr]] = []
    if sections := options.list_sections(thresholds.MEDIUM):
        media = snapshot.scan(MEDIA_TYPE).select("MEDIA_NAME_CODE", "MEDIA_TYPE_KEY").collect()
        for section in sections:
            code = section.removeprefix(thresholds.MEDIUM[:-1]).upper()
            keys = media.filter(MEDIA_NAME_CODE=code)["MEDIA_TYPE_KEY"].to_list()
            scopes.append((False, True, section, pl.col("MEDIA_TYPE_KEY").is_in(keys)))
    keys_by_name = find_keys_by_name(snapshot, thresholds.list_queue_names(options))
    for name, (current_keys, former_keys) in keys_by_name.items():
        section = thresholds.QUEUE.replace("*", name)
        scopes.append((True, True, section, queue_key.is_in(current_keys)))
        scopes.append((True, False, section, queue_key.is_in(former_keys)))
    cases = [
        ((is_queue, first_day or date.min, is_current_name), first_day, in_scope, seconds)
        for is_queue, is_current_name, section, in_scope in scopes
        for first_day, seconds in options.get_dated_values(option, section)
    ]
    threshold = pl.lit(option.parse(option.default))
    for _, first_day, in_scope, seconds in sorted(cases, key=lambda case: case[0]):
        start = get_days_window(first_day, first_day, mart.zone).start if first_day else 0
        threshold = pl.when(in_scope, pl.col("start") >= start).then(seconds).otherwise(threshold)
    return threshold
