"""How interactions were routed. The dimensions that facts reference are in dimensions.py."""

from infomart_assets.model.core import gidb
from infomart_assets.model.core.dimensions import PURGE_FLAG, TENANT_KEY, declare_dimension
from infomart_assets.model.core.subject_area import SubjectArea
from resources.table import integer, text

REQUESTED_SKILL_COMBINATION = declare_dimension(
    "REQUESTED_SKILL_COMBINATION",
    "One set of skills that a strategy asked for. REQUESTED_SKILL lists its members.",
    integer("SKILL_COMBINATION_KEY", "The set, which a fact's REQUESTED_SKILL_KEY holds."),
    TENANT_KEY,
    text(
        "SKILL_COMBINATION_STRING", "Its skills and levels in order, such as `Billing,English=3`."
    ),
    integer("SKILL_COMBINATION_AUX_KEY", "Reserved."),
    integer("SKILL_COUNT", "How many skills it has.", 0),
    PURGE_FLAG,
    upstream=(gidb.G_ROUTE_RESULT, gidb.G_USERDATA_HISTORY),
)

REQUESTED_SKILLS = "requested-skills"
"""The stage that resolves requested skills whose configuration arrived late."""
SUBJECT = SubjectArea(
    tables=lambda _: (REQUESTED_SKILL_COMBINATION,),
    inputs={REQUESTED_SKILLS: (gidb.GC_SKILL,)},
    call_details={gidb.G_ROUTE_RESULT: "CALLID"},
)
