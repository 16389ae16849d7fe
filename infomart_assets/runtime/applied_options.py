"""Records which options each stage's stored data was built with.

A stage calls `record_options` in the transaction that queues its history for a rebuild, so a
changed option is always either unapplied or pending work.
"""

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.catalog.option_effects import Effect, compute_fingerprint
from infomart_assets.model.core.quality import FINALITY, PROVISIONAL
from infomart_assets.model.ucce.options import ENABLED as INTERVALS_ENABLED
from resources.lake import Snapshot
from resources.options import Options
from resources.state import StateKey
from resources.transaction import Transaction

UNAPPLIED_REASON = "options changed"
"""Why no period is final while `has_unapplied_options` is true."""
_FINGERPRINT_STATE = StateKey[str | None]("applied-options/{}", None)
_INVALID_FINGERPRINT = "invalid"


def has_changed_options(mart: Mart, effect: Effect) -> bool:
    """Returns whether the stage `effect` has run before, with other options than `mart.options`."""
    fingerprint = mart.control.get_state(_FINGERPRINT_STATE.format(effect.name))
    return fingerprint not in (None, compute_fingerprint(mart.options, effect))


def has_unapplied_options(mart: Mart) -> bool:
    """Returns whether any stage has yet to queue its history for a changed option."""
    effects = Effect.REBUILT
    if not mart.options.get(INTERVALS_ENABLED):
        effects &= ~Effect.INTERVALS
    return any(has_changed_options(mart, effect) for effect in effects)


def scan_finality(mart: Mart, snapshot: Snapshot) -> pl.LazyFrame:
    """Returns CTL_FINALITY, with every period provisional while an option is unapplied.

    An edit of infomart.toml commits nothing, so the stored rows can be outdated until a run.
    """
    rows = snapshot.scan(FINALITY)
    if not has_unapplied_options(mart):
        return rows
    reason = pl.concat_str(pl.lit(UNAPPLIED_REASON), "REASON", separator="; ", ignore_nulls=True)
    is_stated = pl.col("REASON").str.contains(UNAPPLIED_REASON, literal=True)
    return rows.with_columns(
        STATUS=pl.lit(PROVISIONAL), REASON=pl.when(is_stated).then("REASON").otherwise(reason)
    )


def record_options(transaction: Transaction, options: Options, effect: Effect) -> bool:
    """Records `options` as applied. Returns whether they replace different ones."""
    fingerprint = compute_fingerprint(options, effect)
    previous_fingerprint = transaction.get_state(_FINGERPRINT_STATE.format(effect.name))
    transaction.set_state(_FINGERPRINT_STATE.format(effect.name), fingerprint)
    return previous_fingerprint not in (None, fingerprint)


def invalidate_options(transaction: Transaction, effect: Effect) -> None:
    """Makes the next run of the stage `effect` rebuild its history."""
    transaction.set_state(_FINGERPRINT_STATE.format(effect.name), _INVALID_FINGERPRINT)


def invalidate_if_superseded(transaction: Transaction, options: Options, effect: Effect) -> bool:
    """Invalidates the stage if another process has recorded options other than `options`.

    Writers call it, since one that started before a change can take work queued for that change.
    """
    fingerprint = transaction.get_state(_FINGERPRINT_STATE.format(effect.name))
    is_superseded = fingerprint not in (None, compute_fingerprint(options, effect))
    if is_superseded:
        invalidate_options(transaction, effect)
    return is_superseded
