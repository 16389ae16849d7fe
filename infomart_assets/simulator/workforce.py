"""The simulated workforce: places, skills, moves between teams, reasons and a second tenant."""

from typing import TYPE_CHECKING

import polars as pl

from infomart_assets.extract.files.gidb_rows.call_row_builder import Value
from infomart_assets.model.core import gidb
from infomart_assets.model.core.agent_activity import G_DND_HISTORY, GC_ACTION_CODE
from infomart_assets.runtime.validation import with_datetime_columns
from infomart_assets.simulator import names
from infomart_assets.simulator.names import CODES
from infomart_assets.simulator.scene import Scene
from resources.table import Table
from resources.windows import DAY

if TYPE_CHECKING:
    from infomart_assets.simulator.centre import Centre

SKILLS = ("English", "Spanish", "Billing", "Technical")
FIRST_SKILL = 5001
SECOND_TENANT = 102
_REASONS = ("Break", "Lunch", "Training", "EndOfShift")
_LOCATIONS = pl.Series(["Main office", "Branch", "Home"])
_TRAINEES, _FIRST_LINK = 900, 1_000_000
_SUPERVISOR = 9000
"""The DBID of a person of the second tenant, and of that person's telephone."""
_NOT_READY_ACTION = 4
_N = pl.col("n")


def get_place_id(agent: pl.Expr) -> pl.Expr:
    return 200_000 + agent


def get_location(agent: pl.Expr) -> pl.Expr:
    return pl.lit(_LOCATIONS).gather(agent % len(_LOCATIONS))


def with_configuration_defaults(
    centre: Centre, tables: dict[Table, pl.DataFrame]
) -> dict[Table, pl.DataFrame]:
    """Fills in missing columns of `tables`: the main tenant, and creation a day before day 0."""
    created_ts = centre.get_day_start(0) - DAY
    common = {"TENANTID": names.TENANT, "STATE": 1, "STATUS": 1}
    common |= {"CREATED_TS": created_ts, "LASTCHANGE_TS": created_ts}
    return {
        table: with_datetime_columns(
            rows.with_columns(
                **{name: value for name, value in common.items() if name not in rows}
            ),
            table,
        )
        for table, rows in tables.items()
    }


def build_named_objects(first_id: int, *object_names: str) -> pl.DataFrame:
    return pl.DataFrame({"ID": range(first_id, first_id + len(object_names)), "NAME": object_names})


def build_persons(agents: pl.DataFrame, number: pl.Expr) -> pl.DataFrame:
    return agents.select(
        ID=names.build_desk(number).agent,
        USERNAME=names.format_user_name(number),
        FIRSTNAME=pl.lit("Agent"),
        LASTNAME=(number + 1).cast(pl.String).str.zfill(5),
        EMPLOYEEID=pl.format("E{}", number + 1),
        TYPE=2,
    )


def build_places(agents: pl.DataFrame, number: pl.Expr) -> pl.DataFrame:
    return agents.select(ID=get_place_id(number), NAME=pl.format("Place {}", number + 1))


def build_configuration(centre: Centre) -> dict[Table, pl.DataFrame]:
    agents = pl.select(n=pl.int_range(centre.agents)).with_columns(
        AGENTID=names.build_desk(_N).agent
    )
    created_ts = centre.get_day_start(0) - DAY
    # Every fifth agent is a trainee until halfway through, and then goes up a level.
    halfway = centre.get_day_start(0) + centre.days * DAY // 2
    trainees, deleted_ts = agents.filter(_N % 5 == 0), pl.when(_N % 5 == 0).then(halfway)
    skill = FIRST_SKILL + _N % len(SKILLS)
    levels = [
        agents.with_columns(
            SKILLID=skill,
            SLEVEL=_N % 5 + 1,
            CREATED_TS=created_ts,
            DELETED_TS=deleted_ts,
            STATUS=1 + deleted_ts.is_not_null(),
        ),
        trainees.with_columns(SKILLID=skill, SLEVEL=2, CREATED_TS=halfway, STATUS=1),
    ]
    tables = {
        gidb.GC_TENANT: build_named_objects(SECOND_TENANT, "Partner"),
        gidb.GC_AGENT: pl.DataFrame(
            {
                "ID": [_SUPERVISOR, _SUPERVISOR + 1],
                "USERNAME": ["supervisor", "leaver"],
                "STATUS": [1, 2],
                "DELETED_TS": [None, halfway],
            }
        ).with_columns(TENANTID=SECOND_TENANT, TYPE=2),
        gidb.GC_ENDPOINT: pl.select(
            ID=_SUPERVISOR, TENANTID=SECOND_TENANT, DN=pl.lit(str(_SUPERVISOR)), TYPE=1
        ),
        gidb.GC_PLACE: build_places(agents, _N),
        gidb.GC_SKILL: build_named_objects(FIRST_SKILL, *SKILLS),
        gidb.GC_GROUP: build_named_objects(_TRAINEES, "Trainees").with_columns(TYPE=1),
        gidb.GCX_GROUP_AGENT: trainees.with_columns(
            ID=_FIRST_LINK + _N, GROUPID=_TRAINEES, DELETED_TS=halfway, STATUS=2
        ),
        gidb.GCX_SKILL_LEVEL: pl.concat(levels, how="diagonal_relaxed").with_row_index("ID", 1),
        GC_ACTION_CODE: build_named_objects(1, *_REASONS).with_columns(
            CODE="NAME", TYPE=_NOT_READY_ACTION
        ),
    }
    return with_configuration_defaults(centre, tables)


def build_scenes(
    centre: Centre, calls: pl.DataFrame, shifts: pl.DataFrame, is_first_batch: bool
) -> list[Scene]:
    if not is_first_batch:
        return []
    last_day = shifts.filter(pl.col("login") >= centre.get_day_start(centre.days - 1))
    return [_build_dnd_history(shifts), _build_open_session(last_day.top_k(1, by="off_duty"))]


def _build_open_session(last_shift: pl.DataFrame) -> Scene:
    """A supervisor logs in near the end, and is still in a meeting when the data stops."""
    scene, login_ts = Scene(last_shift), pl.col("off_duty") - 1200
    session, not_ready_ts = pl.format("S{}-supervisor", "day_mark"), login_ts + 600
    identity: dict[str, Value] = {"LOGINSESSIONID": session, "AGENTID": _SUPERVISOR}
    phone: dict[str, Value] = {
        **identity,
        "ENDPOINTID": _SUPERVISOR,
        "MEDIATYPE": CODES.media_voice[0],
    }
    open_interval: dict[str, Value] = {"CREATED_TS": login_ts, "TERMINATED_TS": None}
    scene.add_rows(
        gidb.G_LOGIN_SESSION, **identity, **open_interval, STATE=1, TENANTID=SECOND_TENANT
    )
    scene.add_rows(gidb.GX_SESSION_ENDPOINT, **phone, **open_interval, STATE=1)
    for state, timestamp in ((CODES.agent_ready, login_ts), (CODES.agent_not_ready, not_ready_ts)):
        scene.add_rows(
            gidb.G_AGENT_STATE_HISTORY, **phone, TYPE=5, STATE=state[0], ADDED_TS=timestamp
        )
    return scene


def _build_dnd_history(shifts: pl.DataFrame) -> Scene:
    """Every fourth agent switches do-not-disturb on for the first minute off duty."""
    agent = pl.col("agent")
    scene, desk = Scene(shifts.filter(agent % 4 == 0)), names.build_desk(agent)
    for state, delay in ((1, 0), (0, 60)):
        scene.add_rows(
            G_DND_HISTORY,
            LOGINSESSIONID=names.format_session_id(agent),
            AGENTID=desk.agent,
            ENDPOINTID=desk.dbid,
            STATE=state,
            ADDED_TS=pl.col("off_duty") + delay,
        )
    return scene
