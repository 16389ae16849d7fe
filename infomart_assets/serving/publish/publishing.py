"""Job_PublishGIM: copies what has changed to the mart's PostgreSQL, and to one other database."""

from infomart_assets.mart import Mart
from infomart_assets.model.core import settings
from infomart_assets.runtime.job_run import PUBLISH, JobRun
from infomart_assets.serving.publish import mirror, schema
from infomart_assets.serving.publish.change_set import has_unpublished_changes


def has_target(mart: Mart) -> bool:
    return schema.is_served(mart) or bool(mart.options.get(settings.PUBLISH_URL))


def is_behind(mart: Mart) -> bool:
    return _is_primary_behind(mart) or mirror.is_behind(mart)


def _is_primary_behind(mart: Mart) -> bool:
    return schema.is_served(mart) and (
        not schema.is_current(mart)
        or has_unpublished_changes(mart, mart.control.get_state(schema.PUBLISHED_STATE))
    )


def publish_mart(mart: Mart, dagster_run_id: str | None = None, full_refresh: bool = False) -> int:
    """Publishes changes, or all rows if `full_refresh`, to each target. Returns the row count."""
    is_primary_due = schema.is_served(mart) if full_refresh else _is_primary_behind(mart)
    is_mirror_due = (
        mart.options.get(settings.PUBLISH_URL) if full_refresh else mirror.is_behind(mart)
    )
    if not (is_primary_due or is_mirror_due):
        return 0
    row_count = 0
    with JobRun(mart, PUBLISH, dagster_run_id):
        if is_primary_due:
            # Imported here because it is slow to load, and a mart on SQLite never needs it.
            from infomart_assets.serving.publish import postgres

            row_count += postgres.publish_changes(mart, full_refresh)
        if is_mirror_due:
            row_count += mirror.publish_changes(mart, full_refresh)
    return row_count
