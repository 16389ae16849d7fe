"""Translates Oracle's JDBC URLs for python-oracledb."""

import re

import sqlalchemy as sa

from resources.errors import MartError
from resources.jdbc.properties import Properties, build_query

URL_PATTERN = re.compile(
    r"(?is)(?:jdbc:)?oracle:(?:thin|oci8?):(?P<user>[^/@]*)/?@(?P<address>\(.*?\)|[^?(]+)"
    r"(?:\?(?P<properties>.*))?"
)
_SID_ADDRESS = re.compile(r"(?://)?(?P<host>[\w.-]+|\[[\w:.]+\]):(?P<port>\d+):(?P<sid>[\w.$#-]+)")
_SERVICE_ADDRESS = re.compile(r"(?://)?(?P<host>[\w.-]+)(?::(?P<port>\d+))?/(?P<service>[\w.$#-]+)")
_DEFAULT_PORT = 1521
_PARAMETERS = {
    "config_dir": ("TNS_ADMIN", "oracle.net.tns_admin"),
    "wallet_location": ("wallet_location", "my_wallet_directory"),
    "wallet_password": ("wallet_password", "oracle.net.wallet_password"),
    "ssl_server_cert_dn": ("ssl_server_cert_dn", "oracle.net.ssl_server_cert_dn"),
    "https_proxy": ("https_proxy", "oracle.net.httpsProxyHost"),
    "https_proxy_port": ("https_proxy_port", "oracle.net.httpsProxyPort"),
    "program": ("v$session.program",),
    **{name: (name,) for name in ("retry_count", "retry_delay", "expire_time", "sdu")},
}
"""The driver's parameters, each with its names in a JDBC URL."""
_IGNORED = (
    *("defaultRowPrefetch", "oracle.jdbc.defaultRowPrefetch", "oracle.jdbc.fanEnabled"),
    *("oracle.jdbc.implicitStatementCacheSize", "oracle.jdbc.timezoneAsRegion"),
)


def translate_url(match: re.Match[str]) -> sa.URL:
    """`match` is of URL_PATTERN, on an address without its password."""
    # Oracle's driver does not percent-decode a value.
    pairs = (entry.partition("=") for entry in (match["properties"] or "").split("&") if entry)
    properties = Properties((name.strip(), value.strip('"')) for name, _, value in pairs)
    username = properties.pop("user") or match["user"] or None
    query = build_query(**{name: properties.pop(*names) for name, names in _PARAMETERS.items()})
    timeout_milliseconds = properties.pop_number("oracle.net.CONNECT_TIMEOUT") or 0
    timeout_seconds = properties.pop_number("transport_connect_timeout", "connect_timeout")
    query |= build_query(tcp_connect_timeout=timeout_seconds or timeout_milliseconds / 1000)
    switches = dict.fromkeys(("true", "on", "yes"), "true")
    switches |= dict.fromkeys(("false", "off", "no"), "false")
    for name in ("oracle.net.ssl_server_dn_match", "ssl_server_dn_match"):
        query |= build_query(ssl_server_dn_match=properties.pop_choice(name, switches))
    properties.reject_remaining("Oracle", _IGNORED)
    return _translate_address(match["address"]).set(username=username).update_query_dict(query)


def _translate_address(address: str) -> sa.URL:
    url = sa.URL.create("oracle+oracledb")
    if match := _SID_ADDRESS.fullmatch(address):
        return url.set(
            host=match["host"].strip("[]"), port=int(match["port"]), database=match["sid"]
        )
    if match := _SERVICE_ADDRESS.fullmatch(address):
        port = int(match["port"] or _DEFAULT_PORT)
        return url.set(host=match["host"], port=port, query={"service_name": match["service"]})
    if (match := re.match(r"([\w-]+)://", address)) and match[1].lower() not in ("tcp", "tcps"):
        raise MartError(
            f"The Oracle address type {match[0]} cannot be translated. Use tcp://, tcps://,"
            " a descriptor or a TNS alias."
        )
    # The driver parses descriptors, TNS aliases and the rest of the Easy Connect syntax.
    return url.set(query={"dsn": address})
