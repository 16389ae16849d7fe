"""Translates the JDBC URLs of MariaDB and MySQL for PyMySQL."""

import math
import re
from urllib.parse import parse_qsl

import sqlalchemy as sa

from resources.jdbc.properties import Properties, build_query

URL_PATTERN = re.compile(
    r"(?is)jdbc:(?:mariadb|mysql)://(?P<location>[^?]*)(?:\?(?P<properties>.*))?"
)
_IGNORED = (
    *("useUnicode", "characterEncoding", "autoReconnect", "cachePrepStmts", "useServerPrepStmts"),
    *("rewriteBatchedStatements", "defaultFetchSize", "allowPublicKeyRetrieval"),
)


def translate_url(match: re.Match[str]) -> sa.URL:
    """`match` is of URL_PATTERN, on an address without its password."""
    properties = Properties(parse_qsl(match["properties"] or "", keep_blank_values=True))
    url = sa.make_url(f"mysql+pymysql://{match['location']}")
    url = url.set(username=properties.pop("user"))
    timeout_milliseconds = properties.pop_number("connectTimeout") or 0
    query = build_query(
        connect_timeout=math.ceil(timeout_milliseconds / 1000),
        unix_socket=properties.pop("localSocket"),
    )
    properties.pop_choice("useSSL", {"false": ""})
    properties.pop_choice("sslMode", {"disable": "", "disabled": ""})
    properties.reject_remaining("MariaDB", _IGNORED)
    return url.set(query=query)
