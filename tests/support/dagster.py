"""Starts Dagster's real webserver and daemon, and calls the GraphQL API as the UI does."""

import os
import signal
import subprocess
import time
from collections import defaultdict
from contextlib import contextmanager, suppress

import requests

from tests.support.cli import build_argv
from tests.support.postgres import find_free_port

TIMEOUT_SECONDS = 300


def wait_until(condition, description):
    """Polls `condition` until it returns a truthy value, and returns that value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(1)
    return result


class Dagster:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def post_graphql(self, query, **variables):
        response = requests.post(
            f"{self.url}/graphql", json={"query": query, "variables": variables}, timeout=120
        ).json()
        assert "errors" not in response, response
        return response["data"]

    def is_up(self):
        with suppress(requests.ConnectionError):
            return bool(self.post_graphql("{ assetNodes { id } }")["assetNodes"])

    def _query_asset(self, asset, fields):
        query = f"""query($path: [String!]!) {{ assetNodeOrError(assetKey: {{path: $path}}) {{
            ... on AssetNode {{ {fields} }} }} }}"""
        return self.post_graphql(query, path=asset.split("/"))["assetNodeOrError"]

    def get_partitions(self, asset, status="MATERIALIZED"):
        """Returns, for each partition key of `asset`, whether it has `status`."""
        node = self._query_asset(
            asset,
            """partitionKeys assetPartitionStatuses {
                ... on TimePartitionStatuses { ranges { status startKey endKey } } }""",
        )
        ranges = node["assetPartitionStatuses"]["ranges"]
        return {
            key: any(
                entry["status"] == status and entry["startKey"] <= key <= entry["endKey"]
                for entry in ranges
            )
            for key in node["partitionKeys"]
        }

    def list_failed_days(self, asset):
        return [day for day, is_failed in self.get_partitions(asset, "FAILED").items() if is_failed]

    def get_freshness(self, asset):
        status = self._query_asset(asset, "freshnessStatusInfo { freshnessStatus }")
        return (status["freshnessStatusInfo"] or {}).get("freshnessStatus")

    def get_check_results(self, asset):
        """Returns whether each check has passed, omitting those that the UI shows as not run."""
        fields = """assetChecksOrError { ... on AssetChecks {
            checks { name executionForLatestMaterialization { status } } } }"""
        return {
            check["name"]: execution["status"] == "SUCCEEDED"
            for check in self._query_asset(asset, fields)["assetChecksOrError"]["checks"]
            if (execution := check["executionForLatestMaterialization"])
        }

    def wait_for_run(self, job_name, tags=None, status="SUCCESS"):
        """Returns the newest run of `job_name` with `tags` and `status`. None is any status."""

        def find_run():
            for run in self.list_runs():
                has_tags = (tags or {}).items() <= run["tags"].items()
                if run["jobName"] == job_name and has_tags and status in (None, run["status"]):
                    return run
            return None

        return wait_until(find_run, f"a run of {job_name} with {tags} and status {status}")

    def get_materialized_tables(self, run):
        """Returns, by partition key, the names of the tables that `run` has materialized."""
        query = """query($id: ID!) { runOrError(runId: $id) { ... on Run {
            assetMaterializations { assetKey { path } partition } } } }"""
        events = self.post_graphql(query, id=run["runId"])["runOrError"]["assetMaterializations"]
        tables_by_day = defaultdict(set)
        for event in events:
            if event["partition"]:
                tables_by_day[event["partition"]].update(event["assetKey"]["path"])
        return tables_by_day

    def stop_schedule(self, name):
        self._stop_instigator("schedules", "stopRunningSchedule", name)

    def stop_sensor(self, name):
        self._stop_instigator("sensors", "stopSensor", name)

    def _stop_instigator(self, field, mutation, name):
        query = f"""{{ repositoriesOrError {{ ... on RepositoryConnection {{
            nodes {{ {field} {{ name id }} }} }} }} }}"""
        stop = f"mutation($id: String!) {{ {mutation}(id: $id) {{ __typename }} }}"
        for repository in self.post_graphql(query)["repositoriesOrError"]["nodes"]:
            for instigator in repository[field]:
                if instigator["name"] == name:
                    self.post_graphql(stop, id=instigator["id"])

    def list_runs(self):
        """Returns every run, newest first, with its runId, jobName, status and tags."""
        query = """{ runsOrError { ... on Runs {
            results { runId jobName status tags { key value } } } } }"""
        results = self.post_graphql(query)["runsOrError"]["results"]
        return [
            {**run, "tags": {tag["key"]: tag["value"] for tag in run["tags"]}} for run in results
        ]

    def launch_backfill(self, assets, days):
        """Returns the id of the backfill."""
        launch = """mutation($params: LaunchBackfillParams!) {
            launchPartitionBackfill(backfillParams: $params) {
            ... on LaunchBackfillSuccess { backfillId } ... on Error { message } } }"""
        parameters = {
            "assetSelection": [{"path": [asset]} for asset in assets],
            "partitionNames": days,
        }
        launched = self.post_graphql(launch, params=parameters)["launchPartitionBackfill"]
        assert "backfillId" in launched, launched
        return launched["backfillId"]

    def wait_for_backfill(self, backfill_id):
        """Returns the final status of the backfill."""
        query = """query($id: String!) { partitionBackfillOrError(backfillId: $id) {
            ... on PartitionBackfill { status } } }"""

        def get_final_status():
            result = self.post_graphql(query, id=backfill_id)["partitionBackfillOrError"]
            return result["status"] if result["status"] != "REQUESTED" else None

        return wait_until(get_final_status, "the backfill")


@contextmanager
def run_dagster(arguments, port, log_path, **options):
    with log_path.open("w") as output:
        process = subprocess.Popen(
            arguments, stdout=output, stderr=subprocess.STDOUT, start_new_session=True, **options
        )
    try:
        dagster = Dagster(port)
        wait_until(lambda: process.poll() is not None or dagster.is_up(), "Dagster to start")
        assert process.poll() is None, log_path.read_text()
        yield dagster
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def run_infomart_up(home, *arguments):
    """Returns a context manager that yields a `Dagster` client. Logs to up.log in `home`."""
    port = find_free_port()
    up_command = build_argv(home, "up", "--port", port, "--pages-port", 0, *arguments)
    return run_dagster(up_command, port, home / "up.log")
