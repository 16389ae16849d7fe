"""The tables, views and synonyms of a source database, by name in any letter case."""

from enum import Enum, auto
from typing import NamedTuple

import sqlalchemy as sa

from resources.driver_rows import SqlTypes
from resources.options import format_suggestion

_SYNONYM_QUERIES = {
    # A public synonym resolves only an unqualified name. Thousands of them belong to SYS.
    "oracle": sa.text(
        "SELECT synonym_name FROM all_synonyms WHERE owner = :owner"
        " OR (owner = 'PUBLIC' AND :is_unqualified = 1 AND COALESCE(table_owner, '-') <> 'SYS')"
    ),
    "mssql": sa.text(
        "SELECT y.name FROM sys.synonyms y JOIN sys.schemas s ON s.schema_id = y.schema_id"
        " WHERE s.name = :owner"
    ),
}


class _Kind(Enum):
    TABLE = auto()
    VIEW = auto()
    SYNONYM = auto()


class _Entry(NamedTuple):
    name: str
    schema: str | None
    kind: _Kind


def _fold_name(name: str) -> str:
    """The `upper` method of SQLAlchemy's quoted names leaves them unchanged."""
    return str.upper(name)


class SourceCatalog:
    def __init__(self, connection: sa.Connection, search_path: str | None) -> None:
        """`search_path` lists schemas, separated by commas. None means the login's default."""
        self._connection, self._inspector = connection, sa.inspect(connection)
        schemas = self._resolve_schemas(search_path) if search_path else [None]
        self.entries = {
            _fold_name(entry.name): entry
            for schema in reversed(schemas)
            for entry in self._list_entries(schema)
        }

    def _list_schemas(self) -> list[str]:
        # SQLAlchemy would split a name at its dot, into a database and a schema.
        return [
            sa.quoted_name(name, quote=True) if "." in name else name
            for name in self._inspector.get_schema_names()
        ]

    def _resolve_schemas(self, search_path: str) -> list[str | None]:
        """As in PostgreSQL's search path, only one of the schemas has to exist."""
        schemas = self._list_schemas()
        by_name = {_fold_name(name): name for name in schemas} | {name: name for name in schemas}
        names = [name.strip(' "[]') for name in search_path.split(",")]
        matches = [by_name.get(name) or by_name.get(name.upper()) for name in names]
        if not any(matches):
            raise sa.exc.ArgumentError(
                f"the login sees no schema {search_path}."
                + format_suggestion(search_path.lower(), map(str.lower, schemas))
            )
        return list(filter(None, matches))

    def _list_entries(self, schema: str | None) -> list[_Entry]:
        """Of entries with one name, the last takes precedence."""
        inspector, dialect = self._inspector, self._connection.dialect
        if not (schema or dialect.default_schema_name):
            return []
        views = inspector.get_view_names(schema)
        if dialect.name in ("oracle", "postgresql"):
            views = views + inspector.get_materialized_view_names(schema)
        names_by_kind = {
            _Kind.SYNONYM: self._list_synonyms(schema),
            _Kind.TABLE: inspector.get_table_names(schema),
            _Kind.VIEW: views,
        }
        return [
            _Entry(name, schema, kind) for kind, names in names_by_kind.items() for name in names
        ]

    def _list_synonyms(self, schema: str | None) -> list[str]:
        dialect = self._connection.dialect
        if (query := _SYNONYM_QUERIES.get(dialect.name)) is None:
            return []
        owner = schema or dialect.default_schema_name or ""
        if dialect.requires_name_normalize:
            owner = dialect.denormalize_name(owner)
        parameters = {"owner": str(owner), "is_unqualified": int(schema is None)}
        return list(map(self._normalize_name, self._connection.scalars(query, parameters)))

    def _normalize_name(self, name: str) -> str:
        """Returns SQLAlchemy's spelling of `name`, which is lower case for Oracle's upper case."""
        dialect = self._connection.dialect
        return dialect.normalize_name(name) if dialect.requires_name_normalize else name

    def find_schemas(self, table_name: str) -> list[str]:
        return [
            schema
            for schema in self._list_schemas()
            if any(_fold_name(entry.name) == table_name for entry in self._list_entries(schema))
        ]

    def reflect_table(self, name: str) -> sa.Table | None:
        if (entry := self.entries.get(name)) is None:
            return None
        if entry.kind is _Kind.SYNONYM:
            types = self._describe_synonym(entry)
        else:
            reflected_columns = self._inspector.get_columns(entry.name, entry.schema)
            types = {column["name"]: column["type"] for column in reflected_columns}
        columns = (
            sa.Column(column_name, sql_type, key=_fold_name(column_name))
            for column_name, sql_type in types.items()
        )
        return sa.Table(entry.name, sa.MetaData(), *columns, schema=entry.schema)

    def _describe_synonym(self, entry: _Entry) -> SqlTypes:
        """Takes the columns from an empty result, since the target may be in another database."""
        table = sa.table(entry.name, schema=entry.schema)
        query = sa.select(sa.text("*")).select_from(table).where(sa.false())
        text_type = self._connection.dialect.loaded_dbapi.STRING
        with self._connection.execute(query) as result:
            return {
                self._normalize_name(name): sa.String()
                if type_code in (text_type, str)
                else sa.types.NullType()
                for name, type_code, *_ in result.cursor.description
            }

    def is_indexed(self, table_name: str, column_name: str) -> bool:
        name, schema, kind = self.entries[table_name]
        if kind is not _Kind.TABLE:
            return True
        indexes = [index["column_names"] for index in self._inspector.get_indexes(name, schema)]
        indexes.append(list(self._inspector.get_pk_constraint(name, schema)["constrained_columns"]))
        return any(columns and _fold_name(columns[0] or "") == column_name for columns in indexes)
