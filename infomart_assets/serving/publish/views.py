"""Creates and drops the views of PostgreSQL's schemas."""

from collections.abc import Iterable

import sqlalchemy as sa

from infomart_assets.serving.publish.ddl import (
    execute_statements,
    format_names,
    quote_identifier,
    quote_literal,
)
from resources.table import View

ViewNames = dict[str, list[str]]
"""The names of views, by schema."""
_MAY_CREATE_SCHEMAS = "SELECT has_database_privilege(current_database(), 'CREATE')"
_DEPENDANTS = sa.text(
    """WITH RECURSIVE used(oid) AS (
           SELECT CAST(to_regclass(name) AS oid) FROM unnest(CAST(:names AS text[])) name
           UNION
           SELECT r.ev_class FROM used
           JOIN pg_depend d ON d.refobjid = used.oid AND d.refclassid = to_regclass('pg_class')
           JOIN pg_rewrite r ON r.oid = d.objid AND d.classid = to_regclass('pg_rewrite'))
       SELECT nspname, relname FROM used JOIN pg_class c USING (oid)
       JOIN pg_namespace n ON n.oid = c.relnamespace"""
)


def replace_views(
    connection: sa.Connection,
    old_views: ViewNames,
    views: dict[str, list[View]],
    login: str | None = None,
) -> ViewNames:
    """Replaces `old_views` with `views`, and grants `login` SELECT on them."""
    # A login without the CREATE privilege still publishes everything, under unqualified names.
    existing_schemas = set(sa.inspect(connection).get_schema_names())
    may_create = connection.exec_driver_sql(_MAY_CREATE_SCHEMAS).scalar_one()
    views = {
        name: members for name, members in views.items() if may_create or name in existing_schemas
    }
    execute_statements(
        connection,
        (
            f"CREATE SCHEMA {quote_identifier(name)}"
            for name in views
            if name not in existing_schemas
        ),
    )
    names = {schema: [view.name for view in members] for schema, members in views.items()}
    _drop_views(
        connection,
        {
            schema: [*set(members).difference(names.get(schema, ()))]
            for schema, members in old_views.items()
        },
    )
    try:
        with connection.begin_nested():
            _create_views(connection, views, login)
    except sa.exc.ProgrammingError:
        # Replacing keeps a view's grants and dependants, but can only add columns at its end.
        _drop_views(connection, old_views)
        _create_views(connection, views, login)
    return names


def drop_dependent_views(
    connection: sa.Connection, view_names: ViewNames, tables: Iterable[str]
) -> None:
    """Drops the views in `view_names` that depend on `tables`."""
    result = connection.execute(_DEPENDANTS, {"names": [format_names(table) for table in tables]})
    dependants = {(schema, name) for schema, name in result}
    _drop_views(
        connection,
        {
            schema: [n for n in members if (schema, n.lower()) in dependants]
            for schema, members in view_names.items()
        },
    )


def _create_views(
    connection: sa.Connection, views: dict[str, list[View]], login: str | None
) -> None:
    path = connection.exec_driver_sql("SHOW search_path").scalar_one()
    # Without the barrier, a tenant's own function could be shown rows before they are filtered.
    barrier = " WITH (security_barrier)" if login else ""
    for schema, members in views.items():
        statements = [f"SET LOCAL search_path = {quote_identifier(schema)}"]
        if login:
            statements.append(
                f"GRANT USAGE ON SCHEMA {quote_identifier(schema)} TO {quote_identifier(login)}"
            )
        for view in members:
            name = format_names(view.name)
            statements.append(f"CREATE OR REPLACE VIEW {name}{barrier} AS {view.sql}\n")
            statements.append(f"COMMENT ON VIEW {name} IS {quote_literal(view.description)}")
            statements += (
                f"COMMENT ON COLUMN {name}.{format_names(column)} IS {quote_literal(comment)}"
                for column, comment in view.column_comments
            )
            if login:
                statements.append(f"GRANT SELECT ON {name} TO {quote_identifier(login)}")
        execute_statements(connection, statements)
    execute_statements(
        connection, [f"SELECT set_config('search_path', {quote_literal(path)}, true)"]
    )


def _drop_views(connection: sa.Connection, views: ViewNames) -> None:
    """Drops `views` without CASCADE: a dependent view of the site fails the change instead."""
    inspector = sa.inspect(connection)
    existing_views = {schema: set(inspector.get_view_names(schema)) for schema in views}
    names = [
        f"{quote_identifier(schema)}.{format_names(name)}"
        for schema, members in views.items()
        for name in members
        if name.lower() in existing_views[schema]
    ]
    if names:
        execute_statements(connection, [f"DROP VIEW {', '.join(names)}"])
