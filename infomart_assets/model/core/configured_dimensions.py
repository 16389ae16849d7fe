"""How dimension rows correspond to configuration objects."""

from infomart_assets.model.core import dimensions, gidb, outbound

BY_DBID = {
    dimensions.TENANT: gidb.GC_TENANT,
    dimensions.PLACE: gidb.GC_PLACE,
    dimensions.SKILL: gidb.GC_SKILL,
    dimensions.GROUP: gidb.GC_GROUP,
    outbound.CAMPAIGN: outbound.GC_CAMPAIGN,
    outbound.CALLING_LIST: outbound.GC_CALLING_LIST,
}
"""The dimensions whose key is the DBID, with their sources."""

DEVICE, PERSON = 2, 3
AGENT_GROUP, DEVICE_GROUP = 1, 3
"""Values of GROUP_CFG_TYPE_ID."""
IDENTITY = ("RESOURCE_CFG_TYPE_ID", "RESOURCE_CFG_DBID")
