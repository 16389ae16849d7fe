"""Generates a centre's IDB rows in batches, and accumulates the expected totals."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator

import polars as pl

from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_tables import IDB_TABLES
from infomart_assets.simulator import attached_data, campaigns, multimedia, names, workforce
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.configuration import build_configuration, build_data_sessions
from infomart_assets.simulator.mix import FLOWS
from infomart_assets.simulator.names import CODES
from infomart_assets.simulator.scene import Scene
from resources.table import Table
from resources.windows import get_bounding_window

Batch = dict[Table, pl.DataFrame]
_BATCH_CALLS = 100_000
_CLOSING_SECONDS = 120
_FEATURE_MODULES = (workforce, attached_data, campaigns, multimedia)
"""Each adds its own configuration, and its own scenes to each batch of calls."""


class GroundTruth:
    """The sums that AG2_QUEUE and AG2_AGENT must show, by RESOURCE_NAME."""

    def __init__(self, interactions: int) -> None:
        self.interactions = interactions
        self._sums = pl.DataFrame(schema={"kind": pl.String, "name": pl.String})

    def add(self, scenes: list[Scene]) -> None:
        parts = [self._sums.lazy(), *(sums for scene in scenes for sums in scene.expected_totals)]
        self._sums = pl.concat(parts, how="diagonal").group_by("kind", "name").sum().collect()

    def get_totals(self) -> dict[str, object]:
        """Returns the totals under `interactions`, `queue` and `agent`. An omitted measure is 0."""
        totals: dict[str, dict[str, dict[str, int]]] = {"queue": {}, "agent": {}}
        for row in self._sums.sort("name").to_dicts():
            kind, name = row.pop("kind"), row.pop("name")
            totals[kind][name] = {measure: value for measure, value in row.items() if value}
        return {"interactions": self.interactions, **totals}

    def to_json(self) -> str:
        return json.dumps(self.get_totals(), indent=1)


class Generator:
    def __init__(self, centre: Centre) -> None:
        self.centre = centre
        self.truth = GroundTruth(centre.calls)
        self._rows_written: Counter[Table] = Counter()
        self._states = pl.DataFrame(schema={"LOGINSESSIONID": pl.String, "earlier": pl.UInt32})

    def generate_batches(self) -> Iterator[Batch]:
        """Yields rows as ICON would store them, with ids that increase from batch to batch."""
        yield build_configuration(self.centre)
        yield from (module.build_configuration(self.centre) for module in _FEATURE_MODULES)
        last_event = 0
        days: list[tuple[pl.DataFrame, pl.DataFrame]] = []
        for day in range(self.centre.days):
            mark = pl.lit(f"{self.centre.seed}-{self.centre.get_day_start(day) // 86_400}")
            calls, shifts = (
                frame.with_columns(day_mark=mark) for frame in self.centre.sample_day(day)
            )
            days.append((calls, shifts))
            # Small days share a batch, since a batch has a fixed cost.
            if (
                day == self.centre.days - 1
                or sum(len(day_calls) for day_calls, _ in days) >= _BATCH_CALLS
            ):
                calls, shifts = (pl.concat(frames) for frames in zip(*days, strict=True))
                yield from self._build_batches(calls, shifts)
                last_event, days = (
                    get_bounding_window(shifts["off_duty"]).end + _CLOSING_SECONDS,
                    [],
                )
        yield build_data_sessions(self.centre, last_event)

    def _build_batches(self, calls: pl.DataFrame, shifts: pl.DataFrame) -> Iterator[Batch]:
        self._states = self._states.clear()
        calls = calls.with_columns(id=pl.format("C{}-{}", "day_mark", "number"))
        parts = list(calls.iter_slices(2 * _BATCH_CALLS))
        for index, part in enumerate(parts):
            scenes = [_build_logins(shifts)] if index == 0 else []
            scenes += simulate_flows(part)
            for module in _FEATURE_MODULES:
                scenes += module.build_scenes(self.centre, part, shifts, index == 0)
            if index == len(parts) - 1:
                scenes.append(_build_logouts(shifts))
            self.truth.add(scenes)
            yield self._build_numbered_batch(scenes)

    def _build_numbered_batch(self, scenes: list[Scene]) -> Batch:
        batch = concat_scenes(scenes)
        batch[gidb.G_IR] = batch[gidb.G_CALL].with_columns(ROOTCALLID="CALLID")
        for table, rows in batch.items():
            sequence = IDB_TABLES[table].sequence or "ID"
            numbers = pl.row_index().cast(pl.Int64) + self._rows_written[table] + 1
            rows = rows.sort(table.time or [], sequence, maintain_order=True)
            batch[table] = rows.with_columns(numbers.alias(sequence), GSYS_DOMAIN=1)
            self._rows_written[table] += rows.height

        row_number = pl.int_range(1, pl.len() + 1, dtype=pl.UInt32)
        call = pl.col("PARTYID").str.split(":").list.first()
        batch[gidb.G_PARTY_HISTORY] = batch[gidb.G_PARTY_HISTORY].with_columns(
            CSEQ=row_number.over(call)
        )
        states = (
            batch[gidb.G_AGENT_STATE_HISTORY]
            .join(self._states, "LOGINSESSIONID", "left", maintain_order="left")
            .with_columns(SEQ=row_number.over("LOGINSESSIONID") + pl.col("earlier").fill_null(0))
        )
        latest = pl.concat([self._states, states.select("LOGINSESSIONID", earlier="SEQ")])
        self._states = latest.group_by("LOGINSESSIONID").max()
        return batch | {gidb.G_AGENT_STATE_HISTORY: states}


def simulate_flows(calls: pl.DataFrame) -> list[Scene]:
    scenes = []
    for (flow,), flow_calls in sorted(calls.partition_by("flow", as_dict=True).items()):
        scenes.append(Scene(flow_calls))
        FLOWS[flow].simulate(scenes[-1])
    return scenes


def concat_scenes(scenes: list[Scene]) -> Batch:
    parts = defaultdict(list)
    for scene in scenes:
        for table, rows in scene.build_rows().items():
            parts[table].append(rows)
    return {table: pl.concat(frames, how="diagonal") for table, frames in parts.items()}


def _build_logins(shifts: pl.DataFrame) -> Scene:
    scene, desk = Scene(shifts), names.build_desk(pl.col("agent"))
    session = {
        "LOGINSESSIONID": names.format_session_id(pl.col("agent")),
        "AGENTID": desk.agent,
        "STATE": 0,
        "CREATED_TS": pl.col("login"),
        "TERMINATED_TS": pl.col("off_duty") + _CLOSING_SECONDS,
    }
    scene.add_rows(
        gidb.G_LOGIN_SESSION,
        **session,
        PRIMARYDEVICEID=desk.dbid,
        PLACEID=workforce.get_place_id(pl.col("agent")),
        GSYS_EXT_VCH1=workforce.get_location(pl.col("agent")),
        SWITCHID=names.SWITCH,
        TENANTID=names.TENANT,
    )
    scene.add_rows(
        gidb.GX_SESSION_ENDPOINT,
        **session,
        ENDPOINTID=desk.dbid,
        ENDPOINTTYPE=desk.kind,
        MEDIATYPE=CODES.media_voice[0],
    )
    scene.add_state_change("agent", CODES.agent_ready, pl.col("login"))
    return scene


def _build_logouts(shifts: pl.DataFrame) -> Scene:
    scene, off_duty = Scene(shifts), pl.col("off_duty")
    scene.add_state_change("agent", CODES.agent_not_ready, off_duty)
    scene.add_reason("agent", "EndOfShift", off_duty, off_duty + _CLOSING_SECONDS)
    scene.add_state_change("agent", CODES.agent_logged_off, off_duty + _CLOSING_SECONDS)
    return scene
