"""Fact tables filled from Kafka topics: the built-in CHAT_SESSION_FACT, and custom ones."""

from dataclasses import dataclass, replace

from infomart_assets.model.core.custom_names import (
    parse_identifier,
    parse_optional_identifier,
    validate_identifier,
)
from infomart_assets.model.core.dimensions import TENANT_KEY, declare_dimension
from infomart_assets.model.core.facts import START, START_KEY, declare_fact, declare_key
from infomart_assets.model.core.personal_data import with_custom_mask
from infomart_assets.model.core.subject_area import SubjectArea
from resources.errors import MartError
from resources.options import Option, Options, format_suggestion, make_integer_parser
from resources.table import AUDIT, Column, Table, bigint, integer, text

CLUSTERS, FACTS = "kafka-*", "stream-fact-*"
_TYPES = {"text": "text", "integer": "bigint", "number": "double precision"}


def _parse_type_and_field(value: str) -> tuple[str, str]:
    kind, _, field = (part.strip() for part in value.partition(","))
    if kind.lower() not in _TYPES or "'" in field:
        raise ValueError(f"expected `type, field`, with a type of {', '.join(_TYPES)}.")
    return _TYPES[kind.lower()], field


SERVERS = Option(CLUSTERS, "bootstrap.servers", "", str, "The cluster's brokers, as host:port.")
TOPIC = Option(CLUSTERS, "g:topic:*", "", parse_identifier, "The fact table that this topic fills.")
TIMEOUT = Option(
    CLUSTERS,
    "g:timeout",
    "10",
    make_integer_parser(1, 600),
    "Seconds to wait for a broker's answer.",
)
CHUNK = Option(
    CLUSTERS,
    "g:chunk-size",
    "50000",
    make_integer_parser(1),
    "The most records in one transaction.",
)
CLIENT = Option(CLUSTERS, "*.*", "", str, "Any setting of librdkafka, such as security.protocol.")
KEY = Option(
    FACTS,
    "key-column",
    "",
    parse_optional_identifier,
    "What identifies a record; else the first column.",
)
COLUMN = Option(
    FACTS,
    "*",
    "",
    _parse_type_and_field,
    "A column of the table named by the section: `type, field`, with dots in a nested field.",
)

CHAT_SESSION_DIM = declare_dimension(
    "CHAT_SESSION_DIM",
    "One combination of the attributes of chat sessions.",
    integer("ID", "Its key."),
    text("ENDED_BY", "Who ended the session, such as CLIENT or AGENT.", "unknown"),
    text("ENDED_REASON", "Why it ended.", "unknown"),
    text("LANGUAGE_NAME", "Its language.", "unknown"),
    text("MEDIA_ORIGIN", "Where it came from.", "unknown"),
)
_START_TS = bigint("START_TS", "Its start.")
_TURNS = {
    "AGENT_REPLY": "agents writing a reply",
    "AGENT_WAIT": "agents waiting for the customer",
    "CUSTOMER_REPLY": "the customer writing a reply",
    "CUSTOMER_WAIT": "the customer waiting for an agent",
    "HANDLE": "handling by agents",
}
_CHAT_MEASURES = {
    "SESSION_DURATION": "Seconds from its start to its end.",
    "UNTIL_FIRST_AGENT_DURATION": "Seconds until an agent joined.",
    "UNTIL_FIRST_REPLY_DURATION": "Seconds until an agent's first message.",
    "AGENTS_COUNT": "The agents who took part.",
    "MSG_FROM_AGENTS_COUNT": "The agents' messages.",
    "MSG_FROM_CUSTOMERS_COUNT": "The customer's messages.",
    **{f"{prefix}_COUNT": f"Spells of {label}." for prefix, label in _TURNS.items()},
    **{f"{prefix}_DURATION": f"Seconds of {label}." for prefix, label in _TURNS.items()},
}
_CHAT_COLUMNS = (
    text("MEDIA_SERVER_IXN_GUID", "The chat, as in INTERACTION_FACT."),
    *(bigint(name, description, 0) for name, description in _CHAT_MEASURES.items()),
    declare_key("CHAT_SESSION_DIM_KEY", "Its attributes.", CHAT_SESSION_DIM),
)
CHAT_SESSIONS = "CHAT_SESSION_FACT"
_IMPLICIT_COLUMNS = (_START_TS.name, TENANT_KEY.name)
_DERIVED = (START_KEY, "CHAT_SESSION_DIM_KEY", *(column.name for column in AUDIT))


@dataclass(frozen=True)
class Stream:
    """A fact table, and the record field that fills each of its columns."""

    table: Table
    fields: dict[Column, str]
    dimension: Table | None


def get_streams(options: Options) -> dict[str, Stream]:
    sections = {
        validate_identifier(section.removeprefix(FACTS[:-1]), section): section
        for section in options.list_sections(FACTS)
    }
    sections.setdefault(CHAT_SESSIONS, "")
    return {name: _build_stream(options, name, section) for name, section in sections.items()}


def _build_stream(options: Options, name: str, section: str) -> Stream:
    is_stock = name == CHAT_SESSIONS
    columns = {
        column.name: column for column in (_START_TS, START, TENANT_KEY, *_CHAT_COLUMNS * is_stock)
    }
    attributes = {
        column.name: column for column in CHAT_SESSION_DIM.columns if is_stock and column.default
    }
    paths: dict[str, str] = {}
    configured = options.configured.get(section, {})
    for option in (option_name for option_name in configured if option_name != KEY.name):
        column, (sql_type, field) = (
            validate_identifier(option, section),
            options.get(COLUMN, section, option),
        )
        if column in _DERIVED:
            raise MartError(f"[{section}] cannot set {column}, which the mart derives.")
        paths[column] = field or option
        if column not in attributes:
            columns.setdefault(column, Column(column, sql_type, f"The field {paths[column]}."))
    # The default lets a table be declared by `option set`, one column at a time.
    default_key = (
        _CHAT_COLUMNS[0].name
        if is_stock
        else next(
            (column_name for column_name in paths if column_name not in _IMPLICIT_COLUMNS), ""
        )
    )
    identity = options.get(KEY, section) or default_key
    if identity not in columns or identity in (*_IMPLICIT_COLUMNS, *_DERIVED):
        raise MartError(f"{section}.{KEY.name} must name one of the section's columns.")
    description = "One chat, as its server reported it." if is_stock else "One record from Kafka."
    # Masking the key would merge distinct records.
    masked_columns = (
        with_custom_mask(column, column.name, paths.get(column.name, ""))
        for column in columns.values()
        if column.name != identity
    )
    table = declare_fact(name, description, columns[identity], *masked_columns, upstream=())
    input_columns = (
        column for column in (*table.columns, *attributes.values()) if column.name not in _DERIVED
    )
    return Stream(
        replace(table, key=(identity, START_KEY)),
        {column: paths.get(column.name, column.name) for column in input_columns},
        CHAT_SESSION_DIM if is_stock else None,
    )


def get_topic_streams(options: Options, cluster: str) -> dict[str, Stream]:
    """Returns the stream that each topic of `cluster` fills."""
    declared, prefix, by_topic = get_streams(options), TOPIC.name[:-1], {}
    for name in options.configured[cluster]:
        if name.startswith(prefix):
            if (table := options.get(TOPIC, cluster, name)) not in declared:
                raise MartError(
                    f"{cluster}.{name} names {table}, which no [{FACTS[:-1]}{table}] declares."
                    + format_suggestion(table, declared)
                )
            by_topic[name.removeprefix(prefix)] = declared[table]
    return by_topic


def _list_tables(options: Options) -> list[Table]:
    for cluster in options.list_sections(CLUSTERS):
        get_topic_streams(options, cluster)
        for name in options.configured[cluster]:
            if name.endswith((".password", ".secret", ".passphrase", ".key.pem", ".jaas.config")):
                raise MartError(
                    f"{cluster}.{name} is a secret: give it in the environment or passwords.toml."
                )
    return [CHAT_SESSION_DIM, *(stream.table for stream in get_streams(options).values())]


SUBJECT = SubjectArea(
    options=(SERVERS, TOPIC, TIMEOUT, CHUNK, CLIENT, KEY, COLUMN), tables=_list_tables
)
