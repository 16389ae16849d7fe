"""Maps attached keys to columns: the standard mappings, and custom ones from the options."""

import re
from dataclasses import dataclass

from infomart_assets.model.core.custom_names import parse_optional_identifier, validate_identifier
from infomart_assets.model.core.dimensions import DESCRIPTOR_COLUMNS
from resources.errors import MartError
from resources.options import Option, Options

RULES = ("CALL", "PARTY", "IRF", "IRF_FIRST_UPDATE", "IRF_INITIAL", "IRF_ROUTE")
_OUTCOME = ("PARTY", "CALL")
"""The rules for values that agents often send during wrap-up, which only PARTY includes."""
_RESERVED_COLUMNS = ("TENANT_KEY", "CREATE_AUDIT_KEY", "UPDATE_AUDIT_KEY")
_RESERVED_FACT_COLUMNS = (
    "INTERACTION_RESOURCE_ID",
    "START_DATE_TIME_KEY",
    "ACTIVE_FLAG",
    *_RESERVED_COLUMNS,
)


@dataclass(frozen=True)
class Attribute:
    """Where one column's value comes from."""

    key: str
    rules: tuple[str, ...] = ("CALL",)
    """The first rule that matches a change of the key determines the value."""
    default: str | None = None

    @classmethod
    def parse(cls, value: str) -> Attribute:
        key, rule, default = (part.strip() for part in [*value.split(",", 2), "", ""][:3])
        rules = tuple(re.split(r"\s+OR\s+", rule.upper() or "CALL"))
        if not key or not set(rules) <= set(RULES):
            raise ValueError(f"expected `key, rule, default`, with a rule of {', '.join(RULES)}.")
        return cls(key, rules, default or None)


@dataclass(frozen=True)
class TableMapping:
    """A table whose columns are filled from attached keys."""

    name: str
    attributes: tuple[tuple[str, Attribute], ...]
    key_column: str | None = None
    """For a dimension: its column in IRF_USER_DATA_KEYS."""


FACT_COLUMN = Option(
    "user-data-fact-*",
    "*",
    "",
    Attribute.parse,
    "A column of the fact table named by the section: `key, rule, default`.",
)
KEY_COLUMN = Option(
    "user-data-dimension-*",
    "key-column",
    "",
    parse_optional_identifier,
    "The dimension's column in IRF_USER_DATA_KEYS. Empty for CUSTOM_KEY_n or <table>_KEY.",
)
DIMENSION_COLUMN = Option(
    KEY_COLUMN.section,
    "*",
    "",
    Attribute.parse,
    "A column of the dimension named by the section: `key, rule, default`.",
)

_DESCRIPTORS = (
    *map(Attribute, ("CustomerSegment", "ServiceType", "ServiceSubType")),
    Attribute("Business Result", _OUTCOME),
)
DESCRIPTOR = TableMapping(
    "INTERACTION_DESCRIPTOR",
    tuple(
        (column, Attribute(attribute.key, attribute.rules, f"DEFAULT_{column}"))
        for column, attribute in zip(DESCRIPTOR_COLUMNS, _DESCRIPTORS, strict=True)
    ),
    "INTERACTION_DESCRIPTOR_KEY",
)
GENERAL = TableMapping(
    "IRF_USER_DATA_GEN_1",
    (
        ("CASE_ID", Attribute("CaseID")),
        ("CUSTOMER_ID", Attribute("CustomerID")),
        ("SERVICE_OBJECTIVE", Attribute("ServiceObjective")),
        ("REVENUE", Attribute("Revenue", _OUTCOME)),
        ("SATISFACTION", Attribute("Satisfaction", _OUTCOME)),
        ("IPURPOSE", Attribute("IPurpose")),
        ("GSW_CALL_ATTEMPT_GUID", Attribute("GSW_CALL_ATTEMPT_GUID")),
        ("GSW_CALL_TYPE", Attribute("GSW_CALL_TYPE")),
        ("GVP_SESSION_ID", Attribute("GVP-SESSION-ID")),
        ("SERVICE_ID", Attribute("ServiceID")),
        ("SERVICE_START_TS", Attribute("ServiceStartTS")),
    ),
)
SOCIAL_CATEGORIES = TableMapping(
    "USER_DATA_GEN_ES",
    tuple(
        (key.upper(), Attribute(key, default="none"))
        for key in (
            "CtgName",
            "Screen_Sentiment_CtgName",
            "Screen_Actionability_CtgName",
            "Classify_Sentiment_CtgName",
            "Classify_Actionability_CtgName",
        )
    ),
    "GEN_ES_KEY",
)
SOCIAL_SCORES = TableMapping(
    "USER_DATA_GEN_ESF",
    (
        ("INFLUENCE", Attribute("KloutScore")),
        ("ACTIONABILITY", Attribute("Classify_Actionability_CtgRelevancy")),
        ("SENTIMENT", Attribute("Classify_Sentiment_CtgRelevancy")),
    ),
)
STANDARD = {table.name: table for table in (DESCRIPTOR, GENERAL, SOCIAL_CATEGORIES, SOCIAL_SCORES)}


def list_mappings(options: Options) -> list[TableMapping]:
    """Returns the standard mappings, then the custom ones.

    A section may override a standard one.
    """
    configured: dict[str, TableMapping] = {}
    for column_option in (FACT_COLUMN, DIMENSION_COLUMN):
        for section in options.list_sections(column_option.section):
            mapped = _parse_section(options, column_option, section)
            if mapped.name in configured:
                raise MartError(f"[{section}] names the table {mapped.name} a second time.")
            configured[mapped.name] = mapped
    tables = [table for table in (STANDARD | configured).values() if table.attributes]
    used_names = [*_RESERVED_FACT_COLUMNS]
    for name, column in ((table.name, table.key_column) for table in tables if table.key_column):
        if column in used_names:
            raise MartError(f"{name} needs another key-column: IRF_USER_DATA_KEYS has {column}.")
        used_names.append(column)
    return tables


def _parse_section(
    options: Options, column_option: Option[Attribute], section: str
) -> TableMapping:
    name = validate_identifier(section.removeprefix(column_option.section[:-1]), section)
    is_dimension = column_option is DIMENSION_COLUMN
    reserved = ("ID", *_RESERVED_COLUMNS) if is_dimension else _RESERVED_FACT_COLUMNS
    columns: dict[str, Attribute] = {}
    for option in options.configured[section]:
        if not (is_dimension and option == KEY_COLUMN.name):
            if (column := validate_identifier(option, section)) in (*reserved, *columns):
                raise MartError(f"[{section}] cannot add {column}: the name is taken.")
            columns[column] = options.get(column_option, section, option)
    key_column = options.get(KEY_COLUMN, section) if is_dimension else None
    if standard := STANDARD.get(name):
        return _override_mapping(standard, columns, key_column, section)
    if key_column == "":
        numbered = re.fullmatch(r"USER_DATA_CUST_DIM_(\d+)", name)
        key_column = validate_identifier(
            f"CUSTOM_KEY_{numbered[1]}" if numbered else f"{name}_KEY", section
        )
    return _with_defaults(name, columns, key_column, {}, "none" if is_dimension else None)


def _override_mapping(
    standard: TableMapping, columns: dict[str, Attribute], key_column: str | None, section: str
) -> TableMapping:
    standard_columns = dict(standard.attributes)
    if (key_column is None) != (standard.key_column is None):
        kind = "dimension" if standard.key_column else "fact"
        raise MartError(f"[{section}] must be named [user-data-{kind}-{standard.name}].")
    if columns.keys() - standard_columns.keys() or key_column not in (
        None,
        "",
        standard.key_column,
    ):
        raise MartError(
            f"[{section}] can only map the standard columns {', '.join(standard_columns)}."
            " Put others in a table of your own."
        )
    return _with_defaults(
        standard.name, standard_columns | columns, standard.key_column, standard_columns, None
    )


def _with_defaults(
    name: str,
    columns: dict[str, Attribute],
    key_column: str | None,
    standard_columns: dict[str, Attribute],
    fallback: str | None,
) -> TableMapping:
    attributes = []
    for column, attribute in columns.items():
        default = attribute.default or standard_columns.get(column, attribute).default or fallback
        attributes.append((column, Attribute(attribute.key, attribute.rules, default)))
    return TableMapping(name, tuple(attributes), key_column)
