"""Translates pgJDBC's URLs for libpq."""

import re
from urllib.parse import parse_qsl, unquote

import sqlalchemy as sa

from resources.jdbc.properties import Properties, build_query

URL_PATTERN = re.compile(
    r"(?is)jdbc:postgres(?:ql)?:(?://(?P<login>[^/?]*@)?(?P<hosts>[^/?]*))?/?(?P<database>[^?]*)"
    r"(?:\?(?P<properties>.*))?"
)
_DEFAULT_PORT = 5432
_SERVER_TYPES = {
    "any": "any",
    "primary": "primary",
    "master": "primary",
    "secondary": "standby",
    "slave": "standby",
    "preferSecondary": "prefer-standby",
    "preferSlave": "prefer-standby",
}
_SSL_FACTORIES = {
    "org.postgresql.ssl.LibPQFactory": "",
    "org.postgresql.ssl.NonValidatingFactory": "require",
}
_IGNORED = (
    *("prepareThreshold", "preparedStatementCacheQueries", "preparedStatementCacheSizeMiB"),
    *("defaultRowFetchSize", "reWriteBatchedInserts", "binaryTransfer", "stringtype"),
    *("preferQueryMode", "assumeMinServerVersion", "loggerLevel", "loglevel"),
)


def translate_url(match: re.Match[str]) -> sa.URL:
    """`match` is of URL_PATTERN. Parameters in libpq's spelling are kept."""
    properties = Properties(parse_qsl(match["properties"] or "", keep_blank_values=True))
    url = sa.make_url(f"postgresql://{match['login'] or ''}")
    url = url.set(username=properties.pop("user"), database=unquote(match["database"]) or None)
    is_ssl = properties.pop_choice("ssl", {"true": "on", "": "on", "false": ""})
    unvalidated_mode = properties.pop_choice("sslfactory", _SSL_FACTORIES)
    ssl_mode = properties.pop("sslmode") or (is_ssl and (unvalidated_mode or "verify-full"))
    timeouts = [properties.pop_number(name) for name in ("connectTimeout", "loginTimeout")]
    query = build_query(
        sslmode=ssl_mode and ssl_mode.lower(),
        application_name=properties.pop("ApplicationName"),
        connect_timeout=min(filter(None, timeouts), default=None),
        keepalives=properties.pop_choice("tcpKeepAlive", {"true": "1", "false": "0"}),
        target_session_attrs=properties.pop_choice("targetServerType", _SERVER_TYPES),
        load_balance_hosts=properties.pop_choice(
            "loadBalanceHosts", {"true": "random", "false": ""}
        ),
        channel_binding=properties.pop("channelBinding"),
        krbsrvname=properties.pop("kerberosServerName"),
    )
    libpq_names = filter(_is_libpq_parameter, map(str.lower, properties.names))
    query |= build_query(**{name: properties.pop(name) for name in libpq_names})
    properties.reject_remaining("PostgreSQL", _IGNORED)
    endpoints = [sa.make_url(f"postgresql://{host}") for host in (match["hosts"] or "").split(",")]
    if len(endpoints) == 1:
        return url.set(host=endpoints[0].host, port=endpoints[0].port, query=query)
    query["host"] = ",".join(endpoint.host or "" for endpoint in endpoints)
    query["port"] = ",".join(str(endpoint.port or _DEFAULT_PORT) for endpoint in endpoints)
    return url.set(query=query)


def _is_libpq_parameter(name: str) -> bool:
    import psycopg2

    try:
        return bool(psycopg2.extensions.parse_dsn(f"{name}=1"))
    except psycopg2.ProgrammingError:
        return False
