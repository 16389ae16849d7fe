"""The observed state of each source asset, and its checks."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from infomart_assets.mart import Mart
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.quality import DELAYED_THRESHOLD
from infomart_assets.orchestration.mart_resource import MartResource
from infomart_assets.orchestration.source_assets import SourceAsset
from infomart_assets.serving.status import health
from infomart_assets.serving.status.ingest_totals import HISTORY, read_ingest_totals
from infomart_assets.serving.status.source_probes import probe_sources
from sensors.source_health import SourceReport

READABLE, REPORTING = "readable", "reporting"


def list_check_specs(asset: SourceAsset) -> list[dg.AssetCheckSpec]:
    descriptions = {}
    if asset.is_polled:
        descriptions[READABLE] = "It can be reached and read, and none of its files is refused."
    if asset.max_silence_seconds:
        descriptions[REPORTING] = (
            f"Its newest event or heartbeat is under {asset.max_silence_seconds} seconds old"
            f" ({DELAYED_THRESHOLD})."
        )
    return [
        dg.AssetCheckSpec(name, asset=asset.key, description=description)
        for name, description in descriptions.items()
    ]


def build_source_checks(index: int, asset: SourceAsset) -> dg.AssetChecksDefinition:
    """The sensor reports these checks. Executing them probes the source at once."""

    @dg.multi_asset_check(
        name=f"check_source_{index}", specs=list_check_specs(asset), can_subset=True
    )
    def check_source(
        context: dg.AssetCheckExecutionContext, infomart: MartResource
    ) -> Iterator[dg.AssetCheckResult]:
        with infomart.open_mart() as mart:
            healths = health.get_source_health(mart)
            healths = [entry for entry in healths if entry.source.name == asset.source_name]
            reports = build_source_reports(mart, [asset], probe_sources(mart, healths))
        for check in (check for report in reports for check in report.checks):
            if check.asset_check_key in context.selected_asset_check_keys:
                yield dg.AssetCheckResult(
                    passed=check.passed,
                    asset_key=check.asset_key,
                    check_name=check.check_name,
                    description=check.description,
                    metadata=check.metadata,
                )

    return check_source


def build_source_reports(
    mart: Mart, assets: list[SourceAsset], healths: list[health.SourceHealth]
) -> list[SourceReport]:
    """Omits the topics of a cluster that no cycle has tried to read."""
    by_name = {entry.source.name: entry for entry in healths}
    return [
        _build_report(mart, asset, by_name[asset.source_name])
        for asset in assets
        if asset.source_name in by_name
    ]


def _build_report(
    mart: Mart, asset: SourceAsset, source_health: health.SourceHealth
) -> SourceReport:
    source, state, watermark, error = source_health
    conditions = [HISTORY[SOURCE] == source.key]
    if asset.topic:
        conditions.append(HISTORY["TABLE_NAME"] == asset.topic)
    totals = read_ingest_totals(mart.control, *conditions)
    latest_data_ts = totals.latest_data_ts if asset.topic else source.latest_data_ts
    until = health.format_timestamp(watermark or latest_data_ts)
    progress = f"It has reported up to {until}." if until else "It has reported nothing yet."
    metadata: dict[str, Any] = {
        "source": source.name,
        "state": state or ("not read yet" if asset.is_polled else "loaded by command"),
        "watermark": until,
        **{f"rows {outcome}": row_count for outcome, row_count in totals.row_counts.items()},
    }
    # An unreachable source can be silent too.
    silence = health.classify_silence(mart, watermark)
    results = {
        READABLE: (not error or state == health.DISABLED, error or "Its last read succeeded."),
        REPORTING: (silence == health.HEALTHY, f"It is {silence}. {progress}"),
    }
    checks = [
        dg.AssetCheckEvaluation(asset.key, spec.name, passed, metadata, description=description)
        for spec in (list_check_specs(asset) if state else ())
        for passed, description in [results[spec.name]]
    ]
    text = f"Source {source.name} is {metadata['state']}. {error or progress}"
    updated_at = watermark if asset.max_silence_seconds else totals.last_ingest_ts
    return SourceReport(asset.key, text, metadata, updated_at, checks)
