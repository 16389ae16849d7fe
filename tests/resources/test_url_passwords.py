"""Passwords with URL delimiters are used whole, and are stored only in passwords.toml."""

from base64 import b64encode

import pytest
from click.testing import CliRunner

from infomart_assets.cli.main import infomart
from infomart_assets.mart import Mart
from infomart_assets.model.core import settings
from infomart_assets.pipeline.migrations.passwords import move_passwords
from infomart_assets.runtime.job_run import MIGRATE, JobRun
from infomart_assets.runtime.source_registry import IDB, Source, insert_source, list_sources
from resources.errors import MartError
from resources.source_db import SourceDatabase
from resources.url_passwords import redact_passwords
from resources.urls import parse_url, store_password, with_password, without_password
from resources.webhook import build_webhook_request, store_webhook_password
from tests.support.postgres import execute_sql

PASSWORDS = [
    "Xy@Secret99",
    "@Xy@@Secret99@",
    "Xy/Secret99",
    "1234/Secret99",
    "Xy@Se/cret99",
    "Xy@Se:cret99",
    "Xy@Se?cret=99",
    "Xy?Secret=99",
    "Xy#Secret99",
    "Xy%Secret99",
    "Xy%99Secret",
    "Xy@%41Secret",
    "X@y/S:e?c#r%et",
    "Xy&Secret;99",
]
POSTGRES = "postgresql+psycopg2://gim@host:5432/db"
TEMPLATES = {
    "postgresql://gim:{}@host:5432/db": POSTGRES,
    "postgresql://gim:{}@host:5432/db?sslmode=require": f"{POSTGRES}?sslmode=require",
    "postgresql://gim:{}@host:5432/db?application_name=a@b": f"{POSTGRES}?application_name=a%40b",
    "postgresql://gim@host:5432/db?password={}": POSTGRES,
    "jdbc:postgresql://host:5432/db?PASSWORD={}&user=gim": POSTGRES,
    "jdbc:postgresql://host:5432/db?user=gim&password={}&options=b": f"{POSTGRES}?options=b",
    "redis://:{}@[::1]:6379/0": "redis://@[::1]:6379/0",
    "jdbc:sqlserver://host;user=gim;password={};databaseName=db": "mssql+pymssql://gim@host:1433/db",
    "jdbc:sqlserver://host;user=gim;Password={{{}}};": "mssql+pymssql://gim@host:1433",
    "jdbc:oracle:thin:gim/{}@host:1521:SID": "oracle+oracledb://gim@host:1521/SID",
    'jdbc:oracle:thin:gim/"{}"@host:1521:SID': "oracle+oracledb://gim@host:1521/SID",
    "jdbc:oracle:thin:@host:1521:SID?user=gim&password={}": "oracle+oracledb://gim@host:1521/SID",
}


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_password_with_delimiters_is_separated_whole(template):
    for password in PASSWORDS:
        address = template.format(password)
        url = parse_url(address)
        assert (url.password, without_password(url)) == (password, TEMPLATES[template])
        assert "cret" not in redact_passwords(f"No file {address!r}.", [address])


def test_a_percent_encoded_password_and_an_at_sign_in_the_user_name_are_kept():
    url = parse_url("postgresql://gim@server:Xy%40Secret%2599@host/db")
    assert (url.username, url.password, url.host) == ("gim@server", "Xy@Secret%99", "host")
    url = parse_url("postgresql://host:5432/db?user=gim@server")
    assert (url.username, url.password, url.host) == ("gim@server", None, "host")


def test_an_at_sign_that_may_belong_to_the_query_is_refused():
    with pytest.raises(MartError, match="%40") as error:
        parse_url("postgresql://gim:Secret99@host/db?label=a@b")
    assert "Secret99" not in str(error.value)


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://gim@host/db?sslmode=require&sslpassword=Secret99",
        "mssql+pyodbc:///?odbc_connect=SERVER%3Dhost%3BPWD%3DSecret99%3BUID%3Dgim",
    ],
)
def test_a_secret_parameter_is_stored_in_the_password_file(tmp_path, address):
    url = parse_url(address)
    store_password(url, tmp_path, "site")
    assert "Secret99" not in without_password(url)
    assert with_password(parse_url(without_password(url)), tmp_path, "site") == url


def test_a_webhook_password_becomes_basic_authentication(tmp_path):
    address = store_webhook_password(tmp_path, "https://gim:Xy@Secret99@host/hook?b=1&a=")
    assert address == "https://gim@host/hook?b=1&a="
    request = build_webhook_request(tmp_path, address, b"{}")
    assert request.full_url == "https://host/hook?b=1&a="
    assert request.headers["Authorization"] == f"Basic {b64encode(b'gim:Xy@Secret99').decode()}"
    address = "https://host:8443/hook/team@tenant"
    assert store_webhook_password(tmp_path, address) == address
    assert build_webhook_request(tmp_path, address, b"{}").full_url == address


def test_postgresql_accepts_the_password_and_only_the_password_file_holds_it(postgres, tmp_path):
    password, home = "Xy@Secret99/a:b?c#d% e", tmp_path / "mart"
    execute_sql(postgres.url("postgres"), f"CREATE ROLE delimiters LOGIN PASSWORD '{password}'")
    execute_sql(postgres.url("postgres"), "CREATE DATABASE delimiters OWNER delimiters")
    address = f"postgresql://delimiters:{password}@127.0.0.1:{postgres.port}/delimiters"
    Mart.create(home, "UTC", address)
    Mart(home).set_option("infomart", "broker", f"redis://:{password}@127.0.0.1:6379/0")
    assert Mart(home).get_url(settings.BROKER).password == password
    contents = {path.name: path.read_bytes() for path in home.rglob("*") if path.is_file()}
    assert [name for name in contents if b"Secret99" in contents[name]] == ["passwords.toml"]
    with SourceDatabase("site", parse_url(address)) as database:
        assert database.reflect_table("CTL_STATE") is not None


@pytest.mark.parametrize("password", ["Xy@Secret99", "Xy@Se/cret99"])
def test_migration_moves_the_rest_of_a_split_password(format_1_release, tmp_path, password):
    home, address = tmp_path / "mart", f"postgresql://gim:{password}@127.0.0.1:5432/db"
    format_1_release.run_command(home, "init", "--time-zone", "UTC")
    format_1_release.run_command(home, "option", "set", "infomart.publish-url", address)
    assert "cret99" in (home / "infomart.toml").read_text()
    for _ in range(2):
        with JobRun(Mart(home, migrating=True), MIGRATE) as job:
            move_passwords(job)
    assert "cret99" not in (home / "infomart.toml").read_text()
    assert Mart(home, migrating=True).get_url(settings.PUBLISH_URL) == parse_url(address)


@pytest.mark.parametrize(
    "arguments",
    [
        "source add {url} site",
        "source add site sqlite:///idb.db {url}",
        "source watch site {url} --format asterisk",
        "load --format asterisk jdbc:oracle:thin:gim/Xy@Secret99@127.0.0.1:1:SID",
        "load --format calls --mapping {url} calls.csv",
        "option set gim-etl.etl-frequency {url}",
        "option set alerts.webhook-url http://gim:Xy@Secret99@127.0.0.1:1/hook",
        "option set gim-etl.agg-jdbc-url jdbc:postgresql://127.0.0.1:1/db?PASSWORD=Xy@Secret99",
        "agg -jdbcurl={url} -getFeatures",
    ],
)
def test_no_message_or_option_holds_the_password(mart, arguments):
    words = arguments.format(url="postgresql+psycopg2://gim:Xy@Secret99@127.0.0.1:1/db").split()
    result = CliRunner().invoke(infomart, ["--home", str(mart.home), *words])
    assert isinstance(result.exception, MartError | SystemExit | None)
    assert "Secret99" not in f"{result.output} {result.exception}"
    for name in ("infomart.toml", "control.db"):
        assert b"Secret99" not in (mart.home / name).read_bytes()


def test_migration_moves_secrets_out_of_a_source_url(mart):
    source = Source(0, "site", IDB, "postgresql://gim@Secret99@127.0.0.1/db?sslpassword=Secret98")
    store_password(parse_url("postgresql://gim:Xy@127.0.0.1/db"), mart.home, source.password_name)
    with JobRun(mart, MIGRATE) as job:
        job.transact(lambda transaction: insert_source(transaction, source))
        move_passwords(job)
    (source,) = list_sources(mart)
    assert source.url == "postgresql+psycopg2://gim@127.0.0.1/db"
    url = source.open_database(mart).url
    assert (url.password, url.query) == ("Xy@Secret99", {"sslpassword": "Secret98"})
