"""The stages of Job_TransformGIM. A new fact's stage is one entry of STAGES."""

from collections.abc import Callable
from typing import NamedTuple

from infomart_assets.mart import Mart
from infomart_assets.model.catalog.option_effects import Effect
from infomart_assets.model.core import gidb
from infomart_assets.model.core.agent_activity import AGENT_ACTIVITY, OPEN_LOGINS
from infomart_assets.model.core.dimensions import CONFIGURATION
from infomart_assets.model.core.facts import INTERACTION_FACT, INTERACTIONS
from infomart_assets.model.core.outbound import CONTACT_ATTEMPTS, GO_CHAIN
from infomart_assets.model.core.quality import WATERMARKS
from infomart_assets.model.core.repeat_contacts import REPEAT_CONTACTS
from infomart_assets.model.core.routing import REQUESTED_SKILLS
from infomart_assets.model.core.user_data import USER_EVENTS
from infomart_assets.transform.dimensions.requested_skills import resolve_unknown_skills
from infomart_assets.transform.facts import outbound, repeat_contacts
from infomart_assets.transform.facts.agents import stage as agents
from infomart_assets.transform.facts.attached.user_events import rebuild_user_events
from infomart_assets.transform.facts.multimedia import stage as multimedia
from infomart_assets.transform.facts.voice import stage as voice
from infomart_assets.transform.job.configuration_stage import rebuild_configuration
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import Window


class TransformStage(NamedTuple):
    name: str
    """The name of its work queue, and its key in `SubjectArea.inputs`."""
    build: Callable[[Mart, Transaction, Window, int], None]
    """Rebuilds what depends on the window's rows that changed since an audit key (0 for all)."""
    chunk_by_table: Table
    """The table whose row count limits a chunk. One without a time column is a single chunk."""
    effect: Effect = Effect.NONE
    """A change of an option with this effect rebuilds the stage's history."""
    rows_per_call: int = 1
    """Converts the chunk size from calls to rows of `chunk_by_table`."""


def _rebuild_interactions(mart: Mart, transaction: Transaction, window: Window, since: int) -> None:
    """All media share their GIDB tables, and so their pending work and its transactions."""
    voice.rebuild_window(mart, transaction, window, since)
    multimedia.rebuild_window(mart, transaction, window, since)


STAGES = (
    TransformStage(CONFIGURATION, rebuild_configuration, gidb.GC_AGENT, Effect.CONFIGURATION),
    TransformStage(REQUESTED_SKILLS, resolve_unknown_skills, gidb.GC_SKILL),
    TransformStage(
        USER_EVENTS, rebuild_user_events, gidb.G_PARTY, Effect.INTERACTIONS, rows_per_call=4
    ),
    TransformStage(
        AGENT_ACTIVITY,
        agents.rebuild_window,
        gidb.G_AGENT_STATE_HISTORY,
        Effect.AGENT_ACTIVITY,
        rows_per_call=4,
    ),
    TransformStage(OPEN_LOGINS, agents.extend_open_logins, WATERMARKS),
    TransformStage(INTERACTIONS, _rebuild_interactions, gidb.G_CALL, Effect.INTERACTIONS),
    TransformStage(CONTACT_ATTEMPTS, outbound.rebuild_window, GO_CHAIN, Effect.CONTACT_ATTEMPTS),
    TransformStage(
        REPEAT_CONTACTS, repeat_contacts.rebuild_window, INTERACTION_FACT, Effect.REPEAT_CONTACTS
    ),
)
"""In execution order. A stage may enqueue work for later ones."""
