"""H_ID_FCR: repeat contacts and first-contact resolution, by queue and agent."""

from dataclasses import replace

from infomart_assets.model.aggregates import keys
from infomart_assets.model.aggregates.declaration import Hierarchy, Join, Measure, Source
from infomart_assets.model.aggregates.sources import format_last_segment
from infomart_assets.model.core.dimensions import NO_VALUE
from infomart_assets.model.core.facts import MEDIATION_SEGMENT_FACT
from infomart_assets.model.core.repeat_contacts import CUSTOMER_CONTACT_FACT

NAME = "ID_FCR"
_IDENTIFIED = "contact.WINDOW_END_TS IS NOT NULL"
_MEASURES = (
    Measure("ENTERED", "Inbound interactions.", None),
    Measure("IDENTIFIED", "Those whose customer is identified.", _IDENTIFIED),
    Measure(
        "REPEATS",
        "Those whose customer had an inbound contact within the window before.",
        "contact.PREVIOUS_START_TS IS NOT NULL",
    ),
    Measure(
        "ACCEPTED",
        "Answered, of those identified: RESOLVED + UNRESOLVED + RESOLUTION_PENDING.",
        f"handled AND {_IDENTIFIED}",
    ),
    Measure(
        "RESOLVED",
        "Answered, and followed by no contact within the window.",
        "handled AND contact.IS_REPEATED = 0",
    ),
    Measure(
        "UNRESOLVED",
        "Answered, and followed by another contact within the window.",
        "handled AND contact.IS_REPEATED = 1",
    ),
    Measure(
        "RESOLUTION_PENDING",
        "Answered on a day whose windows have not all ended.",
        f"handled AND {_IDENTIFIED} AND contact.IS_REPEATED IS NULL",
    ),
)


def extend_source(resource_facts: Source) -> Source:
    """Returns `resource_facts` with the joins that H_ID_FCR needs, so that it shares their scan."""
    joins = (
        Join(CUSTOMER_CONTACT_FACT, "contact", "irf.INTERACTION_ID", "irf.INTERACTION_SDT_KEY"),
        Join(MEDIATION_SEGMENT_FACT, "last_msf", *map(format_last_segment, ("ID", "SDT_KEY"))),
    )
    return replace(resource_facts, joins=(*resource_facts.joins, *joins))


def declare_hierarchy(resource_facts: Source) -> Hierarchy:
    agent_keys = (
        key._replace(sql=f"CASE WHEN handled THEN {key.sql} ELSE {NO_VALUE} END")
        for key in keys.declare_resource("irf", "The first agent; -2 if none answered.", "AGENT_")
    )
    return Hierarchy(
        name=NAME,
        number=15,
        grain="The inbound interactions of one queue and agent, by when they entered the centre",
        source=resource_facts,
        keys=(
            *keys.declare_common("irf"),
            *agent_keys,
            *keys.declare_resource(
                "last_msf", "The queue; -2 if there was none.", "QUEUE_", optional=True
            ),
        ),
        measures=_MEASURES,
        where="anchor AND it.INTERACTION_TYPE_CODE = 'INBOUND'",
        slot_override="irf.INTERACTION_SDT_KEY",
    )
