"""Data quality tables and options: source coverage, anomalies, finality and restatements."""

import re
from typing import Any, NamedTuple

from infomart_assets.model.core import gidb
from infomart_assets.model.core.custom_names import parse_name_list
from infomart_assets.model.core.idb_tables import SOURCE, declare_snapshot_table
from infomart_assets.model.core.personal_data import nonpersonal_text
from infomart_assets.model.core.subject_area import SubjectArea
from resources.options import Option, Options, make_choice_parser, make_integer_parser
from resources.table import AUDIT, Column, Table, View, bigint, integer, text


def _parse_pattern(value: str) -> re.Pattern[str]:
    try:
        return re.compile(value)
    except re.error as error:
        raise ValueError(f"expected a regular expression: {error}.") from None


STUCK_THRESHOLD = Option(
    "gim-etl",
    "extract-data-stuck-threshold",
    "28860",
    make_integer_parser(1800),
    "Seconds that a silent source is awaited. What it delivers later is still taken in.",
)
DELAYED_THRESHOLD = Option(
    "gim-etl",
    "delayed-data-threshold",
    "900",
    make_integer_parser(60, 3600),
    "Seconds of silence after which a source is reported as delayed.",
)
FAILED_LINK_TIMEOUT = Option(
    "gim-etl",
    "merge-failed-is-link-timeout",
    "0",
    make_integer_parser(),
    "Seconds that the other side of a failed link is awaited, up to max-call-duration.",
)
UNMONITORED_SITES = Option(
    "gim-etl",
    "unmonitored-sites",
    "",
    parse_name_list,
    "Switches that are never awaited, beside those in an IDB's GSYS_DNPREMOTELOCATION.",
)
SWITCH_DELAY = Option(
    "gim-etl",
    "ha-switch-delay",
    "180",
    make_integer_parser(),
    "Seconds that a connected member of an HA set may lag before another takes over.",
)


class Anomaly(NamedTuple):
    """An anomaly in an interaction's source rows, with the option that sets its error policy."""

    code: int
    """For INTERACTION_FACT.STATUS and STG_TRANSFORM_DISCARDS.CODE."""
    name: str
    reason: str

    @property
    def policy_option(self) -> Option[bool]:
        return Option(
            "error-policy",
            f"error-policy-{self.name}",
            "resume",
            make_choice_parser({"resume": False, "exception": True}),
            f"resume or exception, when {self.reason} (STATUS {self.code}).",
        )


ANOMALIES = (
    DANGLING_LINK := Anomaly(3, "islink-dangling", "only one side of a link is known"),
    SEVERAL_SOURCES := Anomaly(4, "islink-multiple-sources", "a link has several sending calls"),
    SEVERAL_TARGETS := Anomaly(5, "islink-multiple-targets", "a link has several receiving calls"),
    SEVERAL_VERTICES := Anomaly(6, "islink-multiple-vertices", "a link has more than two calls"),
    NO_SOURCE_PARTY := Anomaly(7, "islink-source-party-missing", "a link has no sending party"),
    NO_MERGE_CALL := Anomaly(8, "call-mergecall-missing", "MERGECALLID names no call"),
    NEVER_CREATED := Anomaly(9, "party-created-missing", "a party's history lacks its creation"),
    CREATED_TWICE := Anomaly(10, "party-created-duplicated", "a party's history has two creations"),
    NO_PARENT := Anomaly(11, "party-parent-missing", "PARENTPARTYID names no party"),
    WRONG_PURPOSE := Anomaly(12, "ipurpose-numberformat", "the key IPurpose is not a number"),
)
ON_EXCEPTION = Option(
    "error-policy",
    "error-policy-irf-exception",
    "log_db_resume",
    make_choice_parser({policy: policy for policy in ("log_db_resume", "resume", "exception")}),
    "On an exception: log_db_resume discards and logs, resume only discards, exception fails.",
)
RESUMABLE = Option(
    "error-policy",
    "error-policy-irf-exception-resumable",
    "Exception",
    _parse_pattern,
    "An exception whose REASON this regular expression is not found in fails the job.",
)
BACKUP_RAISES = Option(
    "error-policy",
    "error-policy-cfg-check-backup-data-source",
    "resume",
    make_choice_parser({"resume": False, "exception": True}),
    "When data sessions give a backup server as a source of its own: resume counts it as its"
    " primary, exception refuses the IDB.",
)
POLICIES: tuple[Option[Any], ...] = (
    ON_EXCEPTION,
    RESUMABLE,
    *(anomaly.policy_option for anomaly in ANOMALIES),
)


def is_fatal(options: Options, reason: str) -> bool:
    """Whether an exception with `reason` fails the job. Otherwise its source rows are discarded."""
    return options.get(ON_EXCEPTION) == "exception" or not options.get(RESUMABLE).search(reason)


REMOTE_LOCATIONS = declare_snapshot_table(
    "GSYS_DNPREMOTELOCATION",
    "One switch that no ICON monitors, and whose side of a link is never awaited.",
    nonpersonal_text("REMOTELOCATION", "The switch's name."),
    key=("REMOTELOCATION",),
)

_SITE = integer(SOURCE, "The source, in CTL_DS; for an HA set, its first member.")
_RANGE = (
    bigint("START_TS", "The first second of the range."),
    bigint("END_TS", "The first second after the range."),
)


def _declare_table(name: str, description: str, key: tuple[str, ...], *columns: Column) -> Table:
    return Table(name, description, "quality", key, columns, upstream=(gidb.G_CALL.name,))


WATERMARKS = _declare_table(
    "CTL_EXTRACT_HWM",
    "One IDB or HA set, and how far it has reported.",
    (SOURCE,),
    _SITE,
    bigint("WATERMARK_TS", "Its newest event or heartbeat, as of its last complete reading."),
    *AUDIT,
)
SLICES = _declare_table(
    "CTL_EXTRACT_SLICE",
    "One range of time, and the IDB that it was read from.",
    (SOURCE, "START_TS"),
    _SITE,
    *_RANGE,
    integer("MEMBER_KEY", "The IDB, in CTL_DS."),
    integer("FEEDS", "The data sessions that it had then, one per provider and server."),
    integer("FEEDS_MISSING", "Those that it lacked. Above 0, the range is a gap."),
)
ALIASES = _declare_table(
    "CTL_HA_ALIAS",
    "One ICON-made id of a party or login that was in progress at a switch between members.",
    (SOURCE, "ALIAS"),
    _SITE,
    text("ALIAS", "The id in one member."),
    text("STORED_AS", "The id under which GIDB holds it."),
)
WAITING = _declare_table(
    "STG_MERGE_WAITING",
    "One link whose interaction is held back until its other side arrives or times out.",
    ("LINKID", "CALLID"),
    bigint("ID", "Its row in GIDB_G_IS_LINK, which is read again while it waits."),
    text("LINKID", "The link."),
    text("CALLID", "The call on the known side."),
    _SITE,
    text("REMOTELOCATION", "The switch that is awaited."),
    integer("STATE", "The link's state."),
    bigint("INITIATED_TS", "The link's start."),
    *_RANGE,
)
DISCARDS = _declare_table(
    "STG_TRANSFORM_DISCARDS",
    "One interaction or chain that an error policy discarded, or one login or call whose"
    " implausible time was discarded. The row goes when a retry succeeds.",
    ("TABLE_NAME", "GUID"),
    text("TABLE_NAME", "The main GIDB table of the step."),
    bigint("INTERACTION_ID", "The interaction, of which INTERACTION_FACT keeps one row.", -2),
    text("GUID", "Its first call, the chain, or the login."),
    integer(SOURCE, "Its source, in CTL_DS."),
    integer("CODE", "The fault, as in INTERACTION_FACT.STATUS; 14 for an implausible time."),
    text("REASON", "The fault in words."),
    bigint("ETL_TS", "When it was discarded."),
    bigint("ETL_DATE_TIME_KEY", "That quarter-hour."),
    *AUDIT,
)
GAPS = _declare_table(
    "CTL_GAP",
    "One range of time for which a source's data is missing. The row goes when the data comes.",
    (SOURCE, "START_TS"),
    _SITE,
    text("SOURCE_NAME", "The source or HA set."),
    *_RANGE,
    text("REASON", "`no data session`, `silent` or `no calls`."),
)
CALL_COUNTS = _declare_table(
    "STG_CALL_COUNT",
    "One quarter-hour with calls, of a source that has no data sessions to show its gaps.",
    (SOURCE, "START_TS"),
    _SITE,
    bigint("START_TS", "The quarter-hour's start."),
    bigint("CALLS", "The calls that began in it."),
)
PROVISIONAL, FINAL, FINAL_WITH_GAP = "provisional", "final", "final with gap"
FINALITY = _declare_table(
    "CTL_FINALITY",
    "One run of quarter-hours that have the same status. INTERVAL_STATUS lists them one by one.",
    ("START_TS",),
    *_RANGE,
    text("STATUS", f"`{PROVISIONAL}`, `{FINAL}` or `{FINAL_WITH_GAP}`."),
    text("REASON", "Why it is not simply final."),
)
RESTATEMENTS = _declare_table(
    "CTL_RESTATEMENT",
    "One figure that changed in a period which had been final.",
    ("AUDIT_KEY", "HIERARCHY", "DATE_TIME_KEY", "RESOURCE_KEY", "GROUP_KEY", "MEASURE"),
    bigint("AUDIT_KEY", "The transaction that changed it, in CTL_AUDIT_LOG."),
    bigint("RESTATED_TS", "When."),
    text("HIERARCHY", "Such as QUEUE or AGENT."),
    bigint("DATE_TIME_KEY", "The start of the period, at the finest stored level."),
    integer("RESOURCE_KEY", "The queue or agent; -2 in a hierarchy that has neither.", -2),
    integer("GROUP_KEY", "The group; -2 in a hierarchy that is not by group.", -2),
    text("MEASURE", "A headline measure; if none of those changed, the first other that did."),
    bigint("OLD_VALUE", "Its value before."),
    bigint("NEW_VALUE", "Its value after."),
    text("CAUSE", "The sources whose late rows led to it, or `rebuild`."),
)
INTERVAL_STATUS = View(
    "INTERVAL_STATUS",
    "One quarter-hour since the first data, and whether its figures can still change.",
    """SELECT d.DATE_TIME_KEY, f.STATUS, f.REASON FROM DATE_TIME d
       JOIN CTL_FINALITY f ON d.DATE_TIME_KEY >= f.START_TS AND d.DATE_TIME_KEY < f.END_TS""",
)

SUBJECT = SubjectArea(
    options=(
        STUCK_THRESHOLD,
        DELAYED_THRESHOLD,
        FAILED_LINK_TIMEOUT,
        UNMONITORED_SITES,
        SWITCH_DELAY,
        BACKUP_RAISES,
        *POLICIES,
    ),
    tables=lambda _: (
        WATERMARKS,
        SLICES,
        ALIASES,
        WAITING,
        DISCARDS,
        CALL_COUNTS,
        GAPS,
        FINALITY,
        RESTATEMENTS,
    ),
    views=lambda _: (INTERVAL_STATUS,),
    call_details={gidb.G_IS_LINK: "CALLID"},
)
