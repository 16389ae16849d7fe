"""RAA's command line."""

import signal
from pathlib import Path

import click


class _VendorCommand(click.Command):
    """Click would read `-deadlockThreshold` as a run of one-letter options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_help = args in (["-h"], ["-help"], ["--help"])
        return super().parse_args(ctx, ["--help"] if is_help else ["--", *args])


@click.command(cls=_VendorCommand, options_metavar="")
@click.argument("words", metavar="[PARAMETER]...", nargs=-1)
@click.pass_obj
def agg(home: Path, words: tuple[str, ...]) -> None:
    """Run aggregation with RAA's parameters, as -name=value or -name value.

    \b
    One of these at a time does its work and exits:
      -insertPendingAgg SET:START:END           Aggregate these dates again.
      -insertPendingAgg SET:DATES_FROM:TABLE    SET is ALLSETS or such as H_AGENT-HOUR.Online.
      -insertPendingAggRaw TENANT:SET:KEY:KEY   The same by keys, or ALLTENANTS and ALLSETS.
      -printQuery NAME|ALL                      Show a hierarchy's SQL.
      -updateAliases FILE                       Give tenants' accounts their own views.
      -setFeature F, -delFeature F              eServicesSM, excludeConsult or
      -getFeatures                              materialize-subhour-in-db.

    \b
    Without one, it aggregates until it is stopped, or with -once until nothing is due:
      -writerSchedule default=flex(3:1)[,hour(20-7)=strict(1:7)][,hour(1-2)=purge]
      -realtimeOffset S, -zoneOffset S, -deadlockThreshold S, -agg_level_<level>_delay S
      -subHourInterval 15min|30min, -defaultTZoffsets WINTER,SUMMER, -levelOfLog .:INFO

    \b
    With any of them:
      -jdbcurl URL, -agg-jdbc-url URL, -user NAME, -pass WORD or -passFile FILE, -conf FILE
    """
    from infomart_assets.pipeline.jobs.agg_command import run_command

    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run_command(home, list(words), click.echo)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
