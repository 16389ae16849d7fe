"""Database URLs, and their passwords, which are stored separately."""

import os
import re
from functools import reduce
from pathlib import Path
from typing import cast
from urllib.parse import unquote_plus, urlencode

import sqlalchemy as sa

from resources.errors import MartError, get_error_summary
from resources.jdbc import mariadb, oracle, postgresql, sql_server
from resources.options import read_toml, write_option
from resources.url_passwords import split_password

PASSWORD_FILE = "passwords.toml"
_PARAMETERS_SECTION = "url-parameters"
_SECRET_PARAMETER = re.compile(r"password|secret|token", re.I)
_ODBC_PASSWORD = re.compile(r"\b(?:pwd|password)\s*=\s*(?:\{(?:[^}]|\}\})*\}|[^;]*);?", re.I)

_SCHEMA_PARAMETER = "currentSchema"
_SCHEMA_PROPERTY = re.compile(
    r"(?i)(?P<delimiter>[?&;])\s*(?:currentSchema|default-schema)\s*=(?P<schema>[^&;]*)(?P<next>&?)"
)
_JDBC_TRANSLATORS = (mariadb, oracle, postgresql, sql_server)
_EXTRAS = {
    "oracle": ("oracle", "oracledb"),
    "mssql": ("sqlserver", "pymssql"),
    "mysql": ("mariadb", "pymysql"),
    "mariadb": ("mariadb", "pymysql"),
}
"""By backend: the package's extra, and the driver that it installs."""
_EXAMPLES = "postgresql://user@host/name, sqlite:///file.db or jdbc:postgresql://host:5432/name"


def parse_url(address: str) -> sa.URL:
    """Parses a SQLAlchemy or JDBC `address` into a SQLAlchemy URL with an explicit driver."""
    address, password = split_password(address.strip())
    address, schemas = _split_schema_properties(address)
    try:
        url = _parse_address(address)
    except sa.exc.ArgumentError, ValueError:
        # The address is not repeated, since it may hold a password.
        raise MartError(f"That is not a database URL. Examples: {_EXAMPLES}.") from None
    query = {name: value for name, value in url.query.items() if name != "user"}
    url = url.set(
        username=url.normalized_query.get("user", (url.username,))[0],
        password=password,
        query=query,
    )
    url = reduce(with_schema, schemas, url)
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg2")
    if url.get_backend_name() == "postgresql" and query.get("ssl") in ("true", "false"):
        # As in libpq's URIs. psycopg2 passes parameters as keywords, among which `ssl` is unknown.
        ssl_mode = {"sslmode": "require"} if query["ssl"] == "true" else {}
        return url.set(query={**ssl_mode, **url.query}).difference_update_query(["ssl"])
    if url.get_backend_name() == "sqlite":
        if not url.database or url.database == ":memory:":
            raise MartError("A SQLite URL must name a file, as in sqlite:///file.db.")
        return url.set(database=str(Path(url.database).expanduser().resolve()))
    return url


def _split_schema_properties(address: str) -> tuple[str, list[str]]:
    """Every kind of address may name a schema, although only pgJDBC defines the property."""
    schemas = []
    while match := _SCHEMA_PROPERTY.search(address):
        is_encoded = match["delimiter"] != ";"
        schemas.append(
            unquote_plus(match["schema"]) if is_encoded else match["schema"].strip("{ }")
        )
        delimiter = match["delimiter"] if match["next"] else ""
        address = address[: match.start()] + delimiter + address[match.end() :]
    return address, schemas


def _parse_address(address: str) -> sa.URL:
    for translator in _JDBC_TRANSLATORS:
        if match := translator.URL_PATTERN.fullmatch(address):
            return cast(sa.URL, translator.translate_url(match))
    address = address.removeprefix("jdbc:")
    if address.startswith("sqlite:") and not address.startswith("sqlite://"):
        return sa.URL.create("sqlite", database=address.removeprefix("sqlite:"))
    # SQLAlchemy would take an @ in the query for the end of a password.
    location, separator, query = address.partition("?")
    return sa.make_url(location + separator + query.replace("@", "%40"))


def with_schema(url: sa.URL, schema: str | None) -> sa.URL:
    """Returns `url` for the tables of `schema`, if any. Refuses a URL that names another."""
    if not schema:
        return url
    if url.get_backend_name() == "sqlite":
        raise MartError(f"SQLite has no schemas, so the schema {schema} cannot apply.")
    if (url_schema := split_schema(url)[1]) and url_schema.lower() != schema.lower():
        raise MartError(f"Two schemas are specified, {url_schema} and {schema}. Remove one.")
    return url.update_query_dict({_SCHEMA_PARAMETER: schema})


def split_schema(url: sa.URL) -> tuple[sa.URL, str | None]:
    """Returns `url` as a driver accepts it, and its schema."""
    schema = url.normalized_query.get(_SCHEMA_PARAMETER, (None,))[0]
    return url.difference_update_query([_SCHEMA_PARAMETER]), schema


def with_search_path(url: sa.URL) -> sa.URL:
    """Returns `url` for a writer, whose unqualified table names must resolve to its schema."""
    url, schema = split_schema(url)
    if not schema:
        return url
    if url.get_backend_name() != "postgresql":
        raise MartError(f"Only PostgreSQL can be written in a specified schema, such as {schema}.")
    search_path = re.sub(r"([\\ ])", r"\\\1", schema)
    options = [*url.normalized_query.get("options", ()), f"-csearch_path={search_path}"]
    return url.update_query_dict({"options": " ".join(options)})


def describe_missing_driver(url: sa.URL, error: Exception) -> str:
    """Returns the import `error` of the driver for `url`, with the command that installs one."""
    description = f"its driver is not installed ({get_error_summary(error)})."
    if (backend := url.get_backend_name()) not in _EXTRAS:
        return description
    extra, driver = _EXTRAS[backend]
    remedy = f"Run `pip install 'infomart[{extra}]'`"
    if url.drivername in ("oracle", f"{backend}+{driver}"):
        return f"{description} {remedy}."
    return f"{description} {remedy}, and start the URL with {backend}+{driver}://."


def without_password(url: sa.URL) -> str:
    """Renders `url` without its password and its secret parameters, such as `sslpassword`."""
    public_url = url._replace(password=None).set(query=_get_public_parameters(url))
    return public_url.render_as_string()


def _get_public_parameters(url: sa.URL) -> dict[str, tuple[str, ...]]:
    return {
        name: tuple(_ODBC_PASSWORD.sub("", value) for value in values)
        for name, values in url.normalized_query.items()
        if not _SECRET_PARAMETER.search(name)
    }


def get_password_variable(name: str) -> str:
    return "INFOMART_PASSWORD_" + re.sub(r"\W", "_", name).upper()


def _read_password_file(home: Path, section: str) -> dict[str, object]:
    path = home / PASSWORD_FILE
    return dict(read_toml(path).get(section, {})) if path.exists() else {}


def with_password(url: sa.URL, home: Path, name: str) -> sa.URL:
    """Returns `url` with its password, or else the one from the environment or `home`."""
    if not _get_secret_parameters(url):
        parameters = _read_password_file(home, _PARAMETERS_SECTION).get(name, "")
        url = url.update_query_string(str(parameters))
    stored_password = _read_password_file(home, "passwords").get(name)
    password = os.environ.get(get_password_variable(name), stored_password)
    return url if url.password or password is None else url.set(password=str(password))


def store_password(url: sa.URL, home: Path, name: str) -> None:
    """Stores the URL's password and secret parameters in a file that only its owner can read."""
    path, parameters = home / PASSWORD_FILE, urlencode(_get_secret_parameters(url), doseq=True)
    if url.password or parameters:
        path.touch(mode=0o600)
    if url.password:
        write_option(path, "passwords", name, url.password)
    if parameters != _read_password_file(home, _PARAMETERS_SECTION).get(name, ""):
        write_option(path, _PARAMETERS_SECTION, name, parameters)


def _get_secret_parameters(url: sa.URL) -> dict[str, tuple[str, ...]]:
    public_parameters = _get_public_parameters(url)
    return {
        name: tuple(values)
        for name, values in url.normalized_query.items()
        if values != public_parameters.get(name)
    }
