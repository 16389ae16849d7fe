"""Translates the URLs of Microsoft's JDBC driver and of jTDS for pymssql."""

import re

import sqlalchemy as sa

from resources.errors import MartError
from resources.jdbc.properties import Properties, build_query

URL_PATTERN = re.compile(
    r"(?is)(?:jdbc:)?(?:jtds:)?sqlserver://(?P<host>[^:/;?\\]*)(?:\\(?P<instance>[^:/;?]+))?"
    r"(?::(?P<port>\d+))?(?:/(?P<database>[^;]*))?(?P<properties>;.*)?"
)
_PROPERTY = re.compile(
    r";\s*(?:(?P<name>[\w. -]+?)\s*=\s*(?:\{(?P<escaped>(?:[^}]|\}\})*)\}\s*|(?P<plain>[^;]*)))?"
)
_DEFAULT_PORT = 1433
_BOOLEAN = {"true": "true", "false": ""}
_IGNORED = (
    *("sendStringParametersAsUnicode", "selectMethod", "responseBuffering", "packetSize"),
    *("statementPoolingCacheSize", "disableStatementPooling", "sendTimeAsDatetime", "xopenStates"),
    *("lastUpdateCount", "useCursors", "useLOBs", "prepareSQL", "maxStatements", "useNTLMv2"),
)


def translate_url(match: re.Match[str]) -> sa.URL:
    """`match` is of URL_PATTERN, on an address without its password."""
    properties = _parse_properties(match)
    host = properties.pop("serverName", "server") or "localhost"
    instance = properties.pop("instanceName", "instance")
    # A port takes precedence over an instance, whose port the SQL Server Browser would supply.
    port = properties.pop_number("portNumber", "port") or (None if instance else _DEFAULT_PORT)
    url = sa.URL.create(
        "mssql+pymssql",
        _translate_login(properties),
        host=host if port else f"{host}\\{instance}",
        port=port,
        database=properties.pop("databaseName", "database"),
        query=build_query(
            appname=properties.pop("applicationName", "appName"),
            login_timeout=properties.pop_number("loginTimeout"),
            encryption=_translate_encryption(properties),
            read_only=properties.pop_choice(
                "applicationIntent", {"ReadOnly": "true", "ReadWrite": ""}
            ),
        ),
    )
    properties.pop_choice("multiSubnetFailover", {"false": ""})
    properties.reject_remaining("SQL Server", _IGNORED)
    return url


def _parse_properties(match: re.Match[str]) -> Properties:
    text = match["properties"] or ""
    if _PROPERTY.sub("", text):
        raise ValueError("A property is not of the form name=value.")
    pairs = [
        (
            entry["name"],
            entry["plain"].strip() if entry["escaped"] is None else _unescape_value(entry),
        )
        for entry in _PROPERTY.finditer(text)
        if entry["name"]
    ]
    groups = {"server": "host", "instance": "instance", "port": "port", "database": "database"}
    return Properties([*pairs, *((name, match[key]) for name, key in groups.items() if match[key])])


def _unescape_value(entry: re.Match[str]) -> str:
    return entry["escaped"].replace("}}", "}")


def _translate_login(properties: Properties) -> str | None:
    """Returns the user name. Without one, pymssql logs in as the account of the process."""
    username, domain = properties.pop("user", "userName"), properties.pop("domain")
    is_integrated = properties.pop_choice("integratedSecurity", _BOOLEAN)
    schemes = {"NativeAuthentication": "", "JavaKerberos": "", "NTLM": "NTLM"}
    is_ntlm = properties.pop_choice("authenticationScheme", schemes) and is_integrated
    properties.pop_choice("authentication", {"SqlPassword": "", "NotSpecified": ""})
    if is_ntlm or domain:
        if not (domain and username):
            raise MartError("An NTLM login needs the JDBC properties domain and user.")
        return f"{domain}\\{username}"
    if is_integrated and username:
        raise MartError(
            "The JDBC property integratedSecurity=true logs in as the account that runs infomart."
            " Remove user, or add authenticationScheme=NTLM and domain."
        )
    return username


def _translate_encryption(properties: Properties) -> str | None:
    # `ssl` is the property of jTDS, whose `require` validates no certificate either.
    ssl_mode = properties.pop_choice("ssl", {"off": "", "request": "request", "require": "require"})
    modes = dict.fromkeys(("true", "mandatory"), "require") | {"strict": "strict"}
    mode = properties.pop_choice("encrypt", modes | {"false": "", "optional": ""})
    is_trusted = properties.pop_choice("trustServerCertificate", _BOOLEAN)
    if mode == "require" and not is_trusted:
        raise MartError(
            "The JDBC property encrypt=true validates the server's certificate, which pymssql does"
            " only if freetds.conf sets `ca file`. Add trustServerCertificate=true, with or without"
            " that setting, or use encrypt=strict on SQL Server 2022 or later."
        )
    return mode or ssl_mode
