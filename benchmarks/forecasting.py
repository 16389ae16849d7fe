"""A week's forecast of many queues, beside statsforecast's MSTL on the same counts.

statsforecast needs an older pandas than the mart does, so `uv run` gives it its own environment.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import numpy as np

from tests.support.call_volumes import simulate_counts

_QUEUE_COUNT, _HISTORY_DAYS, _FORECAST_DAYS = 1_000, 56, 7
_PEER_QUEUE_COUNT = 40
"""MSTL fits each queue separately, so a sample shows its time per queue."""
_CHECKOUT = Path(__file__).parents[1]
_MEASURE = """
import resource, sys, time
import numpy as np
history = np.load(sys.argv[1])
{imports}
started = time.process_time()
{forecast}
print(time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
np.save(sys.argv[2], calls)
"""
_MART = _MEASURE.format(
    imports="""
from infomart_assets.model.forecasting import volume
from tests.support.call_volumes import AS_OF
""",
    forecast=f"""
padded = np.pad(history, ((0, 0), (volume.HISTORY_DAYS - {_HISTORY_DAYS}, 0), (0, 0)))
calls, variance, _ = volume.forecast_volume(padded, AS_OF, {_FORECAST_DAYS})
volume.compute_bounds(calls, variance[..., None])
""",
)
_MSTL = _MEASURE.format(
    imports=f"""
from statsforecast.models import MSTL
def forecast_queue(counts):
    model = MSTL(season_length=[48, 7 * 48])
    return model.forecast(counts.ravel().astype(float), {48 * _FORECAST_DAYS})["mean"].clip(0)
forecast_queue(history[0, :14])  # Any compilation is not timed.
""",
    forecast="calls = [forecast_queue(counts) for counts in history]",
)
_PEER_PYTHON = ("uv", "run", "--quiet", "--isolated", "--no-project", "--with", "statsforecast")


def run_benchmark(directory, queue_count=_QUEUE_COUNT, peer_queue_count=_PEER_QUEUE_COUNT):
    counts = simulate_counts(queue_count, _HISTORY_DAYS + _FORECAST_DAYS)
    peer_queue_count = min(peer_queue_count, queue_count)
    paths = directory / "history.npy", directory / "forecast.npy"

    def measure_script(command, size):
        """Returns CPU seconds, peak GB, and the mean RMSE of the queues that both forecast."""
        np.save(paths[0], counts[:size, :_HISTORY_DAYS])
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        output = subprocess.check_output([*command, *paths], cwd=_CHECKOUT, env=environment)
        errors = np.load(paths[1]).reshape(size, -1) - counts[:size, _HISTORY_DAYS:].reshape(
            size, -1
        )
        return *map(float, output.split()), np.sqrt((errors**2).mean(1))[:peer_queue_count].mean()

    seconds, memory, error = measure_script([sys.executable, "-c", _MART], queue_count)
    print(f"forecast of {queue_count:,} queues: {seconds:.2f} CPU s, {memory:.2f} GB", flush=True)
    peer = [*_PEER_PYTHON, "--python", sys.executable, "python", "-c", _MSTL]
    peer_seconds, _, peer_error = measure_script(peer, peer_queue_count)
    ratio = peer_seconds / peer_queue_count / (seconds / queue_count)
    print(
        f"MSTL of the first {peer_queue_count:,}: {peer_seconds:.1f} CPU s, {ratio:,.0f}x the time"
        f" per queue; RMSE of those {peer_error:.2f}, against {error:.2f}"
    )
    assert error <= peer_error


@click.command(context_settings={"show_default": True})
@click.option("--queues", "queue_count", default=_QUEUE_COUNT)
@click.option("--peer-queues", "peer_queue_count", default=_PEER_QUEUE_COUNT, help="For MSTL.")
def main(queue_count, peer_queue_count):
    with tempfile.TemporaryDirectory() as directory:
        run_benchmark(Path(directory), queue_count, peer_queue_count)


if __name__ == "__main__":
    main()
