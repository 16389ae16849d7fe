"""Tenant aliases: a schema of views and a login for each account of an alias file."""

import re
from pathlib import Path

import sqlalchemy as sa
from psycopg2.extensions import encrypt_password

from infomart_assets.mart import Mart
from infomart_assets.serving.publish import schema
from infomart_assets.serving.publish.ddl import (
    MAX_NAME_BYTES,
    execute_statements,
    quote_identifier,
    quote_literal,
)
from infomart_assets.serving.publish.layout import TenantAccount
from infomart_assets.serving.publish.publishing import publish_mart
from resources.errors import MartError

_TOKEN = re.compile(r';[^\n]*|"(?:[^"\\]|\\.)*"|[^\s()";]+|\S')
_ACCOUNT_SYNTAX = (
    '(aliases-for-account name: "SCHEMA" login: "USER" password: "SECRET" tenant: KEY-OR-all)'
)
_READS_BASE_TABLES = sa.text(
    """SELECT EXISTS (SELECT 1 FROM pg_class c, pg_roles r
       WHERE c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
         AND c.relname = 'interaction_fact' AND pg_has_role(:login, r.oid, 'MEMBER')
         AND has_any_column_privilege(r.oid, c.oid, 'SELECT'))"""
)


def update_aliases(mart: Mart, file: Path) -> list[TenantAccount]:
    """Replaces all accounts with those in `file`. An error in any account changes nothing."""
    passwords = read_accounts(file)
    if not schema.is_served(mart):
        raise MartError("Tenant aliases need a mart made with `infomart init --database URL`.")
    publish_mart(mart)
    with schema.lock_schema(mart) as connection:
        inspector = sa.inspect(connection)
        for removed in set(schema.read_stored_accounts(connection)).difference(passwords):
            for name in schema.list_schemas(mart.catalog, removed.schema):
                if inspector.has_schema(name) and _has_role(connection, removed.login):
                    schema_sql, role_sql = quote_identifier(name), quote_identifier(removed.login)
                    execute_statements(
                        connection,
                        [f"REVOKE ALL ON ALL TABLES IN SCHEMA {schema_sql} FROM {role_sql}"],
                    )
        for account, password in passwords.items():
            _provision_account(connection, account, password)
        schema.set_accounts(connection, mart.catalog, list(passwords))
    schema.sync_schema(mart)
    return list(passwords)


def _has_role(connection: sa.Connection, login: str) -> bool:
    query = sa.text("SELECT 1 FROM pg_roles WHERE rolname = :login")
    return bool(connection.scalar(query, {"login": login}))


def _provision_account(
    connection: sa.Connection, account: TenantAccount, password: str | None
) -> None:
    schema_sql, role_sql = quote_identifier(account.schema), quote_identifier(account.login)
    if not _has_role(connection, account.login):
        execute_statements(connection, [f"CREATE ROLE {role_sql} LOGIN"])
    if connection.scalar(_READS_BASE_TABLES, {"login": account.login}):
        raise MartError(
            f"The login {account.login} can read the mart's own tables, so aliases would not"
            " confine it. Name another login, or revoke that right."
        )
    database = quote_identifier(
        connection.exec_driver_sql("SELECT current_database()").scalar_one()
    )
    statements = [
        f"CREATE SCHEMA IF NOT EXISTS {schema_sql}",
        f"ALTER ROLE {role_sql} IN DATABASE {database} SET search_path = {schema_sql}",
    ]
    if password:
        # Hashed on the client, so that the server's statement log cannot contain the password.
        driver = connection.connection.dbapi_connection
        hashed = encrypt_password(password, account.login, driver, "scram-sha-256")
        statements.append(f"ALTER ROLE {role_sql} PASSWORD {quote_literal(hashed)}")
    execute_statements(connection, statements)


def read_accounts(file: Path) -> dict[TenantAccount, str | None]:
    """Returns the password of each account. Errors never quote `file`, which has passwords."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise MartError(f"{file} is not UTF-8 text.") from None
    tokens = [token for token in _TOKEN.findall(text) if not token.startswith(";")]
    accounts: list[tuple[TenantAccount, str | None]] = []
    while tokens:
        try:
            end = tokens.index(")")
            accounts.append(_parse_account(tokens[:end]))
        except ValueError, KeyError:
            raise MartError(
                f"{file}: account {len(accounts) + 1} should read {_ACCOUNT_SYNTAX},"
                f" with names of 1 to {MAX_NAME_BYTES} bytes."
            ) from None
        tokens = tokens[end + 1 :]
    for field in ("schema", "login"):
        if len({getattr(account, field) for account, _ in accounts}) < len(accounts):
            raise MartError(f"{file}: two accounts have the same {field}.")
    return dict(accounts)


def _parse_account(tokens: list[str]) -> tuple[TenantAccount, str | None]:
    values = (
        re.sub(r"\\(.)", r"\1", token[1:-1]) if token[0] == '"' else token for token in tokens[3::2]
    )
    fields = dict(zip(tokens[2::2], values, strict=True))
    name, tenant = fields["name:"], fields["tenant:"]
    login = fields.get("login:", name)
    if (
        tokens[:2] != ["(", "aliases-for-account"]
        or fields.keys() - {"name:", "login:", "password:", "tenant:"}
        or not all(0 < len(identifier.encode()) <= MAX_NAME_BYTES for identifier in (name, login))
        or any("\0" in value for value in fields.values())
    ):
        raise ValueError
    # The schema name is lower-cased, like an unquoted SQL identifier.
    account = TenantAccount(name.lower(), login, None if tenant.lower() == "all" else int(tenant))
    return account, fields.get("password:")
