"""A simulated Interaction Server: tasks that pass through iWD's queues, with ground truth."""

import random
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

import sqlalchemy as sa

from resources.urls import parse_url

_TABLES = sa.MetaData()


def _build_task_columns():
    names = ("queue", "external_id", "iwd_tenantid", "iwd_solutionid", "iwd_departmentid")
    more_names = (
        "iwd_processid",
        "iwd_ext_customerid",
        "claim_type",
        "workbin",
        "workbin_agent_id",
    )
    return (
        *(sa.Column(name, sa.String(64)) for name in (*names, *more_names)),
        *(sa.Column(name, sa.DateTime) for name in ("received_at", "iwd_duedatetime")),
        sa.Column("priority", sa.Integer),
    )


LOG = sa.Table(
    "rpt_interaction",
    _TABLES,
    sa.Column("event_id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("event_time", sa.DateTime),
    sa.Column("party_type", sa.Integer),
    *(sa.Column(name, sa.String(64)) for name in ("interaction_id", "event_type", "party_id")),
    *_build_task_columns(),
)
LIVE = sa.Table(
    "interactions",
    _TABLES,
    sa.Column("id", sa.String(64), primary_key=True),
    sa.Column("moved_to_queue_at", sa.DateTime),
    *_build_task_columns(),
)


def to_utc(timestamp):
    return datetime.fromtimestamp(timestamp, UTC).replace(tzinfo=None)


@dataclass
class Task:
    """A task whose methods record the ground truth and the events that the server would log."""

    id: str
    at: int
    due: int | None = None
    tenant: str = "T1"
    department: str = "D1"
    queue: str = "iWD_New"
    logged: list = field(default_factory=list)
    statuses: list = field(default_factory=list)
    work: list = field(default_factory=list)

    def __post_init__(self):
        self.created = self.at
        self.log("InteractionSubmited", "new")

    def log(self, event, status=None, wait=0, **columns):
        self.at += wait
        values = {
            "interaction_id": self.id,
            "event_type": f"Event{event}",
            "event_time": to_utc(self.at),
            "queue": self.queue,
            "received_at": to_utc(self.created),
            "iwd_duedatetime": self.due and to_utc(self.due),
            "iwd_tenantid": self.tenant,
            "iwd_solutionid": f"{self.tenant}_S",
            "iwd_departmentid": None if self.queue == "iWD_New" else self.department,
            "iwd_ext_customerid": f"customer-{self.id}",
            "claim_type": "flood",
        }
        self.logged.append(dict.fromkeys(LOG.c.keys()) | values | columns)
        if status:
            self.statuses.append((self.at, status))
        return self

    def move(self, status, wait=0):
        self.queue = f"iWD_{status.title()}"
        return self.log("PlacedInQueue", status, wait)

    def handle(self, agent, wait, seconds, next_status):
        party = {"party_type": 2, "party_id": agent}
        self.log("PartyAdded", wait=wait, party_type=1, party_id="strategy")
        self.log("PartyAdded", "assigned", **party)
        self.log("PartyRemoved", "queued", seconds, **party)
        self.work.append((agent, self.at, seconds, int(next_status != "completed")))
        return self.move(next_status)

    def hold(self, wait, seconds):
        return self.log("Held", "held", wait).log("Resumed", "queued", seconds)

    def get_status_before(self, timestamp):
        return next(
            (status for changed_at, status in reversed(self.statuses) if changed_at < timestamp),
            None,
        )


def generate_tasks(count, start, seconds, seed=1):
    """Returns `count` tasks that are created within `seconds` of `start` and last some hours."""
    rng, tasks = random.Random(seed), []

    def draw_delay():
        return rng.choice((0, 900, rng.randrange(60), rng.randrange(7200)))

    for number in range(count):
        created_at = start + rng.randrange(seconds) // 60 * 60
        due = rng.choice((None, created_at + draw_delay() + draw_delay()))
        tenant = rng.choice(("T1", "T2"))
        task = Task(f"{number:04}", created_at, due, tenant, f"{tenant}_D{rng.randrange(2)}")
        for lifecycle in range(rng.choice((1, 1, 1, 2))):
            if lifecycle:
                task.move("new", 61 + draw_delay())
            task.move("captured", draw_delay())
            if rng.random() < 0.1:
                task.move("rejected", draw_delay())
                continue
            task.move("queued", draw_delay())
            if rng.random() < 0.3:
                task.hold(draw_delay(), draw_delay())
            if rng.random() < 0.3:
                task.handle("bob", draw_delay(), draw_delay(), "queued").log(
                    "PropertiesChanged", wait=61
                )
            outcome_draw = rng.random()
            if outcome_draw < 0.2:
                break
            if outcome_draw < 0.3:
                task.move("canceled", draw_delay())
            else:
                task.handle(rng.choice(("ann", "cyd")), draw_delay(), draw_delay(), "completed")
        if task.statuses[-1][1] in ("completed", "canceled") and rng.random() < 0.6:
            task.log("ProcessingStopped", wait=draw_delay())
        tasks.append(task)
    return tasks


class InteractionServer:
    def __init__(self, url, tasks):
        self.url = url
        self._engine = sa.create_engine(parse_url(url), poolclass=sa.NullPool)
        _TABLES.create_all(self._engine)
        sorted_events = sorted(
            (event for task in tasks for event in task.logged),
            key=lambda event: event["event_time"],
        )
        self.events = [
            event | {"event_id": number} for number, event in enumerate(sorted_events, 1)
        ]
        self._logged = set()

    @contextmanager
    def connect(self):
        with self._engine.begin() as connection:
            yield connection

    def log(self, events):
        if new_events := [event for event in events if event["event_id"] not in self._logged]:
            self._logged |= {event["event_id"] for event in new_events}
            with self.connect() as connection:
                connection.execute(LOG.insert(), new_events)

    def advance_to(self, timestamp, lost=lambda event: False):
        """Updates both tables to their state just before `timestamp`."""
        past_events, live = (
            [event for event in self.events if event["event_time"] < to_utc(timestamp)],
            {},
        )
        self.log([event for event in past_events if not lost(event)])
        for event in past_events:
            row = live.setdefault(event["interaction_id"], {"id": event["interaction_id"]})
            if row.get("queue") != event["queue"]:
                row["moved_to_queue_at"] = event["event_time"]
            row |= {name: value for name, value in event.items() if name in LIVE.c}
            if event["event_type"] == "EventProcessingStopped":
                del live[event["interaction_id"]]
        with self.connect() as connection:
            connection.execute(LIVE.delete())
            if live:
                connection.execute(LIVE.insert(), list(live.values()))

    def execute(self, sql):
        with self.connect() as connection:
            result = connection.exec_driver_sql(sql)
            return result.all() if result.returns_rows else None
