"""The Helm values, against the instance settings that `infomart up` uses."""

from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]


def test_the_helm_values_have_the_pool_limits_of_a_local_instance():
    instance = yaml.safe_load((ROOT / "infomart_assets/orchestration/dagster.yaml").read_text())
    values = yaml.safe_load((ROOT / "deploy/helm-values.yaml").read_text())
    pools = instance["concurrency"]["pools"]
    assert values["concurrency"]["enabled"]
    assert values["concurrency"]["pools"] == {
        "defaultLimit": pools["default_limit"],
        "granularity": pools["granularity"],
    }
