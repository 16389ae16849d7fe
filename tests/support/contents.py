"""Reads a mart's stored rows, to compare or search them."""

import polars as pl

_ORIGIN = ("ORIGIN_CALLID", "ORIGIN_DEVICE", "ORIGIN_ORDINAL")
_AGENT_STATE_KEY = ("RESOURCE_KEY", "MEDIA_TYPE_KEY", "START_TS")
NATURAL_KEYS = {
    # The columns that identify a fact independently of its id.
    "INTERACTION_FACT": ("MEDIA_SERVER_IXN_GUID",),
    "INTERACTION_RESOURCE_FACT": _ORIGIN,
    "MEDIATION_SEGMENT_FACT": _ORIGIN,
    "SM_RES_SESSION_FACT": _AGENT_STATE_KEY,
    "SM_RES_STATE_FACT": (*_AGENT_STATE_KEY, "ORDINAL_IN_SECOND"),
}
FOREIGN_KEY_SUFFIXES = {
    # A column with one of these suffixes references a row of these fact tables.
    ("INTERACTION_ID",): ("INTERACTION_FACT",),
    ("MEDIATION_SEGMENT_ID", "_RESOURCE_ID", "_IRF_ID", "ANCHOR_ID"): (
        "INTERACTION_RESOURCE_FACT",
        "MEDIATION_SEGMENT_FACT",
    ),
    ("SM_RES_SESSION_FACT_KEY",): ("SM_RES_SESSION_FACT",),
    ("SM_RES_STATE_FACT_KEY", "SM_STATE_FACT_KEY"): ("SM_RES_STATE_FACT",),
}
IGNORED_COLUMNS = (
    "^.*AUDIT_KEY$",
    "^DATA_SOURCE_KEY$",
    "^GMT_.*$",
    # Ids that no column references.
    "^(SM_RES_STATE_REASON|IXN_RESOURCE_STATE|CONTACT_ATTEMPT)_FACT_KEY$",
)


class Contents:
    """Rows with each surrogate key replaced by the natural key that it references."""

    def __init__(self, mart):
        self._tables, self._snapshot = mart.catalog.tables, mart.lake.take_snapshot()
        self._natural_keys = {}

    def read_resolved(self, name, columns=None):
        table = self._tables[name]
        rows = self._snapshot.scan(table).select(columns or pl.exclude(IGNORED_COLUMNS)).collect()
        if rows.is_empty():
            return rows
        resolved_columns = {}
        for column in (column for column in table.columns if column.name in rows.columns):
            targets = next(
                (
                    table_names
                    for suffixes, table_names in FOREIGN_KEY_SUFFIXES.items()
                    if column.name.endswith(suffixes)
                ),
                (),
            )
            if column.references and not column.name.endswith("DATE_TIME_KEY"):
                targets = (column.references,)
            if targets and column.dtype.is_integer():
                lookup = pl.concat(map(self._get_natural_keys, targets))
                keys = pl.col(column.name).cast(pl.Int64)
                resolved = keys.replace_strict(lookup["key"], lookup["meaning"], default="dangling")
                resolved_columns[column.name] = pl.when(keys.is_not_null()).then(resolved)
        return rows.with_columns(**resolved_columns)

    def _get_natural_keys(self, name):
        if name not in self._natural_keys:
            table = self._tables[name]
            keys = self._snapshot.scan(table).select(table.key[0]).collect().to_series()
            rows = self.read_resolved(name, NATURAL_KEYS.get(name)).drop(table.key[0], strict=False)
            text = pl.concat_str(pl.lit(name), pl.all(), separator="|", ignore_nulls=True)
            described = rows.select(key=keys.cast(pl.Int64), meaning=text)
            self._natural_keys[name] = described.group_by("key").agg(
                pl.col("meaning").sort().str.join(";")
            )
        return self._natural_keys[name]


def find_tables_containing(mart, value):
    mention = pl.any_horizontal(pl.col(pl.String).str.contains(value, literal=True))
    files = (path for path in mart.lake.root.rglob("*.parquet") if path.parent.name != "_delta_log")
    text_by_path = {path: pl.read_parquet(path).select(pl.col(pl.String)) for path in files}
    matching_paths = (
        path for path, text in text_by_path.items() if text.width and len(text.filter(mention))
    )
    return {path.relative_to(mart.lake.root).parts[0] for path in matching_paths}
