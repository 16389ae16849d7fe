"""Implements `infomart agg`: executes a one-shot parameter, or runs in autonomous mode."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from infomart_assets.aggregate.finality import finality
from infomart_assets.aggregate.raa import maintenance, pending_work, requests
from infomart_assets.aggregate.raa.aggregation import aggregate_due
from infomart_assets.aggregate.raa.rebuild import log
from infomart_assets.mart import (
    CONTROL_PASSWORD,
    Mart,
    get_control_url,
    get_home,
    has_mart,
    read_options,
)
from infomart_assets.model.aggregates import options as agg
from infomart_assets.model.aggregates.custom import get_hierarchy
from infomart_assets.model.aggregates.hierarchies import list_hierarchies
from infomart_assets.model.aggregates.printed_sql import build_level_query
from infomart_assets.model.catalog.catalog import OPTIONS
from infomart_assets.model.core import settings
from infomart_assets.pipeline.jobs import agg_parameters
from infomart_assets.pipeline.jobs.etl_cycle import start_job
from infomart_assets.runtime.failures import RECOVERABLE_ERRORS, describe_error
from infomart_assets.runtime.job_run import AGGREGATE
from infomart_assets.serving.publish.aliases import update_aliases
from infomart_assets.serving.publish.publishing import publish_mart
from resources.errors import MartError, run_all_steps
from resources.options import Option, Options
from resources.urls import parse_url, with_password

Parameters = dict[str, str]
_IDLE_SECONDS, _ITERATION_SECONDS, _RETRY_SECONDS = 2, 60, 30


def run_command(home: Path, arguments: list[str], echo: Callable[[str], object]) -> None:
    parameters = agg_parameters.parse_arguments(arguments)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    try:
        if "conf" in parameters:
            if path := agg_parameters.find_file(parameters["conf"], home):
                parameters = agg_parameters.read_conf(path) | parameters
            else:
                log.warning(
                    "There is no file %s, so only the command line counts.", parameters["conf"]
                )
        agg_parameters.validate_parameters(parameters)
        for line in _execute_action(home, parameters):
            echo(line)
    finally:
        log.removeHandler(handler)


def _execute_action(home: Path, parameters: Parameters) -> Iterator[str]:
    if "printQuery" in parameters:
        yield from _format_queries(home, parameters)
        return
    mart = _open_mart(home, parameters)
    if "insertPendingAgg" in parameters:
        yield from requests.submit_request(
            mart, requests.parse_date_request(mart, parameters["insertPendingAgg"])
        )
    elif "insertPendingAggRaw" in parameters:
        yield from requests.submit_request(
            mart, requests.parse_key_request(mart, parameters["insertPendingAggRaw"])
        )
    elif "updateAliases" in parameters:
        if not (file := agg_parameters.find_file(parameters["updateAliases"], mart.home)):
            raise MartError(f"There is no file {parameters['updateAliases']}.")
        yield from (
            f"Updated the views of {account.login}." for account in update_aliases(mart, file)
        )
    elif "getFeatures" in parameters:
        yield from (option.name for option in agg.FEATURES if mart.options.get(option))
    elif name := next(
        (candidate for candidate in ("setFeature", "delFeature") if candidate in parameters), None
    ):
        feature = _find_feature(parameters[name])
        mart.set_feature(feature, name == "setFeature")
        yield f"{feature.name} is {'on' if name == 'setFeature' else 'off'}."
    else:
        _run_autonomous_mode(mart, parameters)


def _find_feature(name: str) -> Option[bool]:
    for feature in agg.FEATURES:
        if feature.name.lower() == name.lower():
            return feature
    choices = ", ".join(option.name for option in agg.FEATURES)
    raise MartError(f"There is no feature {name}. Choose from {choices}.")


def _format_queries(home: Path, parameters: Parameters) -> Iterator[str]:
    options = Mart(home).options if has_mart(home) else Options(OPTIONS, {})
    _override_options(options, parameters)
    by_stage, name = (
        {entry.stage: entry for entry in list_hierarchies(options)},
        parameters["printQuery"].upper(),
    )
    for hierarchy in (
        by_stage.values() if name == "ALL" else [get_hierarchy(name, by_stage, "-printQuery")]
    ):
        sql = build_level_query(hierarchy, "SUBHR", options.get(agg.SUB_HOUR_SECONDS))
        yield f"-- {hierarchy.name}: the rows of {hierarchy.levels['SUBHR'].name}\n{sql};\n"


def _override_options(options: Options, parameters: Parameters) -> None:
    for name, option in agg_parameters.OPTIONS.items():
        if name in parameters:
            options.set(option.section, option.name, parameters[name])


def _open_mart(home: Path, parameters: Parameters) -> Mart:
    database = _get_database_url(home, parameters)
    mart = Mart(home if has_mart(home) or not database else get_home(database), database)
    if address := parameters.get("agg-jdbc-url"):
        # Never written to a file or shown, so it may hold a password.
        mart.options.set(agg.AGG_JDBC_URL.section, agg.AGG_JDBC_URL.name, address)
    _override_options(mart.options, {k: v for k, v in parameters.items() if k != "subHourInterval"})
    log.setLevel(mart.options.get(agg.LEVEL_OF_LOG))
    agg.check_offsets(mart.options)
    with mart.use_aggregation_url():
        return mart


def _get_database_url(home: Path, parameters: Parameters) -> sa.URL | None:
    """Returns the URL of the mart's database, with the overrides in `parameters` applied."""
    if "jdbcurl" in parameters:
        url = with_password(parse_url(parameters["jdbcurl"]), home, CONTROL_PASSWORD)
    elif has_mart(home):
        url = get_control_url(home.resolve(), read_options(home).get(settings.DATABASE))
    else:
        return None
    if url.get_backend_name() == "sqlite":
        return url
    password = parameters.get("pass")
    if password is None and "passFile" in parameters:
        password = (
            Path(parameters["passFile"])
            .read_text(encoding="utf-8-sig", errors="replace")
            .strip("\r\n")
        )
    return url.set(username=parameters.get("user"), password=password)


def _run_autonomous_mode(mart: Mart, parameters: Parameters) -> None:
    interval = parameters.get("subHourInterval")
    if interval and agg.SUB_HOUR_SECONDS.parse(interval) != mart.options.get(agg.SUB_HOUR_SECONDS):
        # Otherwise the next `infomart run` would rebuild everything with the old interval.
        mart.set_option(agg.SUB_HOUR_SECONDS.section, agg.SUB_HOUR_SECONDS.name, interval)
        log.info("Set %s to %s in infomart.toml.", agg.SUB_HOUR_SECONDS, interval)
    log.info("Aggregating the mart in %s.", mart.home)
    if "once" in parameters:
        _run_iteration(mart, float("inf"))
        return
    with suppress(KeyboardInterrupt):
        _run_loop(mart, parameters)
    log.info("Stopped. What is pending is kept.")


def _run_loop(mart: Mart, parameters: Parameters) -> None:
    """Reopens the mart in each iteration, so that changed options and features take effect."""
    while True:
        try:
            mart.control.engine.dispose()
            mart = _open_mart(mart.home, parameters)
            pause = 0 if _run_iteration(mart, time.time() + _ITERATION_SECONDS) else _IDLE_SECONDS
        except RECOVERABLE_ERRORS as error:
            log.error("%s Trying again in %d s.", describe_error(error), _RETRY_SECONDS)
            pause = _RETRY_SECONDS
        time.sleep(pause)


def _run_iteration(mart: Mart, yield_at: float) -> bool:
    """Returns whether anything was due."""
    policy, now = pending_work.build_policy(mart.options, None), time.time()
    due_work = policy.list_due_tasks(
        now, pending_work.list_tasks(mart)
    ) or maintenance.get_due_purges(mart, policy, now)
    if not due_work and maintenance.is_current(mart):
        log.debug("Nothing is due.")
        return False

    def run_aggregation() -> None:
        with start_job(mart, AGGREGATE) as job:
            rebuild = partial(aggregate_due, job, yield_at, policy)
            run_all_steps(rebuild, partial(finality.update_finality, job))

    run_all_steps(run_aggregation, partial(publish_mart, mart))
    return True
