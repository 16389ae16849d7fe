"""The options of single sign-on through a reverse proxy."""

import ipaddress
import re

from infomart_assets.model.core.subject_area import SubjectArea
from resources.options import Option

type Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def _parse_header_name(value: str) -> str:
    if not re.fullmatch("[A-Za-z0-9_-]*", value):
        raise ValueError("expected the name of an HTTP header, such as X-Forwarded-User.")
    return value


def _parse_networks(value: str) -> tuple[Network, ...]:
    try:
        networks = tuple(map(ipaddress.ip_network, value.replace(",", " ").split()))
    except ValueError as error:
        raise ValueError(f"expected IP addresses or networks, such as 10.0.0.5: {error}.") from None
    if any(network.prefixlen == 0 for network in networks):
        raise ValueError("a network of all addresses would let any client assert an identity.")
    return networks


IDENTITY_HEADER = Option(
    "access",
    "identity-header",
    "",
    _parse_header_name,
    "The header in which a trusted proxy names the user, such as X-Forwarded-User.",
)
TRUSTED_PROXIES = Option(
    "access",
    "trusted-proxies",
    "",
    _parse_networks,
    "The IP addresses or networks from which that header is accepted.",
)
SUBJECT = SubjectArea(options=(IDENTITY_HEADER, TRUSTED_PROXIES))
