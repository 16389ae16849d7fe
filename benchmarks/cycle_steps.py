"""What a step per stage adds to a one-minute cycle, compared with one step for all stages.

Both jobs run in this process. The start of a run's process costs the same for both, so the share
that the steps add under the daemon is lower than the one measured here.
"""

import statistics
import time

import dagster as dg

from benchmarks.aggregation import measure_seconds
from infomart_assets.orchestration.jobs import CYCLE
from infomart_assets.orchestration.local_deployment import prepare_dagster_home
from infomart_assets.orchestration.mart_resource import MartResource
from infomart_assets.orchestration.materializations import get_run_materializations
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.simulator.live import SteadyCentre
from infomart_assets.simulator.playback import LiveIdb
from tests.support.definitions import build_mart_definitions
from tests.support.marts import assert_same_contents, build_mart

EARLIER_MINUTES = 15
AGENTS_PER_CALL_RATE = 230


@dg.op(out=dg.Out(dg.Nothing))
def run_all_stages(context, infomart: MartResource):
    with infomart.open_mart() as mart:
        previous_commit = mart.lake.take_snapshot().commit_number
        run_cycle(mart, context.run.run_id)
        for event in get_run_materializations(mart, context.run.run_id, previous_commit):
            context.log_event(event)


def run_benchmark(directory, calls_per_second=20, minutes=6):
    now = int(time.time()) - 60 * (EARLIER_MINUTES + minutes)
    centre = SteadyCentre(now, calls_per_second, AGENTS_PER_CALL_RATE * calls_per_second)
    idb = LiveIdb(f"sqlite:///{directory}/idb.db", centre)
    for _ in range(EARLIER_MINUTES):
        idb.advance(now := now + 60)
    marts = [build_mart(directory / name, directory / "idb.db") for name in ("one", "six")]
    jobs = [
        dg.GraphDefinition("one_step", node_defs=[run_all_stages]).to_job(
            resource_defs=build_mart_definitions(marts[0]).resources
        ),
        build_mart_definitions(marts[1]).resolve_job_def(CYCLE),
    ]
    seconds = [[], []]
    with dg.DagsterInstance.from_config(str(prepare_dagster_home(marts[0]))) as instance:
        for minute in range(minutes):
            idb.advance(now := now + 60)
            # The order alternates, since the second job finds the IDB's pages cached.
            for index in (minute % 2, 1 - minute % 2):
                job = jobs[index]
                seconds[index].append(
                    measure_seconds(lambda job=job: job.execute_in_process(instance=instance))
                )
    assert_same_contents(*marts)
    one_step, six_steps = map(statistics.median, seconds)
    print(
        f"{60 * calls_per_second:,} calls a minute: one step {one_step:.2f} s,"
        f" six steps {six_steps:.2f} s, {six_steps / one_step - 1:+.0%}",
        flush=True,
    )
