"""A JDBC URL's properties reach the Python driver, or are refused by name."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import oracledb
import pytest
import sqlalchemy as sa

from resources.errors import MartError, SourceError
from resources.source_db import SourceDatabase
from resources.urls import parse_url, split_schema, with_schema, with_search_path, without_password

SQL_SERVER, POSTGRESQL = "jdbc:sqlserver://db1", "jdbc:postgresql://db1/idb"


def get_connect_arguments(address):
    """Returns what the driver's `connect` receives, after the URL has been stored and read."""
    url = parse_url(address)
    assert parse_url(without_password(url)) == url._replace(password=None)
    url, _ = split_schema(url)
    return sa.create_engine(url).dialect.create_connect_args(url)[1]


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        (";database=idb;", {"host": "db1:1433", "database": "idb"}),
        (";instanceName=ICON;DatabaseName={a;b}", {"host": "db1\\ICON", "database": "a;b"}),
        ("\\ICON;encrypt=false", {"host": "db1\\ICON"}),
        (";encrypt=strict;integratedSecurity=true", {"host": "db1:1433", "encryption": "strict"}),
        (";applicationIntent=ReadOnly", {"host": "db1:1433", "read_only": "true"}),
        ("\\ICON:1500", {"host": "db1:1500"}),
        (";portNumber=1500;selectMethod=cursor", {"host": "db1:1500"}),
        (
            "; userName = a%41+b;loginTimeout=5;applicationName=GIM",
            {"host": "db1:1433", "user": "a%41+b", "login_timeout": "5", "appname": "GIM"},
        ),
        (
            ";integratedSecurity=true;authenticationScheme=NTLM;domain=CORP;user=gim",
            {"host": "db1:1433", "user": "CORP\\gim"},
        ),
    ],
)
def test_sql_server_properties_for_pymssql(suffix, expected):
    assert get_connect_arguments(SQL_SERVER + suffix) == expected


def test_encrypt_makes_the_real_driver_request_tls():
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        address = f"jdbc:sqlserver://127.0.0.1:{listener.getsockname()[1]};user=gim;loginTimeout=5"
        url = parse_url(f"{address};encrypt=true;trustServerCertificate=true")
        login = pool.submit(SourceDatabase("site", url).__enter__)
        listener.settimeout(30)
        with listener.accept()[0] as connection:
            listener.close()
            prelogin = connection.recv(4096)[8:]
    assert isinstance(login.exception(), SourceError)
    # In MS-TDS, the second option of PRELOGIN is ENCRYPTION (1), and ENCRYPT_ON is 1.
    option, offset = struct.unpack_from(">BH", prelogin, 5)
    assert (option, prelogin[offset]) == (1, 1)


def test_a_pymssql_that_ignores_encryption_is_refused(monkeypatch):
    monkeypatch.setattr("pymssql.__version__", "2.3.1")
    with pytest.raises(SourceError, match=r"needs pymssql 2\.6.*infomart\[sqlserver\]"):
        SourceDatabase("site", parse_url("jdbc:sqlserver://127.0.0.1:1;encrypt=strict")).__enter__()


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("db1:1522:ICON", {"host": "db1", "port": 1522, "sid": "ICON"}),
        ("//db1/icon.corp", {"host": "db1", "port": 1521, "service_name": "icon.corp"}),
        ("db1:1522/icon:pooled", {"service_name": "icon", "server_type": "pooled"}),
        ("tcp://db1,db2:1522/icon", {"host": ["db1", "db2"], "port": [1522, 1522]}),
        (
            "tcps://db1:2484/icon?wallet_location=/etc/wallet&ssl_server_dn_match=off",
            {"protocol": "tcps", "host": "db1", "port": 2484, "ssl_server_dn_match": False}
            | {"wallet_location": "/etc/wallet"},
        ),
        (
            "db1/icon?oracle.net.CONNECT_TIMEOUT=2500&retry_count=3&defaultRowPrefetch=50",
            {"tcp_connect_timeout": 2.5, "retry_count": 3},
        ),
        (
            "(DESCRIPTION=(ADDRESS=(PROTOCOL=TCPS)(HOST=db1)(PORT=2484))(CONNECT_DATA=(SID=A)))"
            "?currentSchema=icon",
            {"protocol": "tcps", "host": "db1", "sid": "A"},
        ),
    ],
)
def test_oracle_addresses_as_the_driver_parses_them(address, expected):
    arguments = get_connect_arguments(f"jdbc:oracle:thin:@{address}")
    dsn = arguments.pop("dsn")
    parameters = oracledb.ConnectParams(**arguments)
    parameters.parse_connect_string(dsn)
    assert {name: getattr(parameters, name) for name in expected} == expected


def test_an_oracle_alias_is_resolved_in_the_directory_of_tns_admin():
    arguments = get_connect_arguments("jdbc:oracle:thin:@icon_high?TNS_ADMIN=/etc/tns&user=gim")
    assert arguments == {"dsn": "icon_high", "config_dir": "/etc/tns", "user": "gim"}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("ssl=true", {"sslmode": "verify-full"}),
        ("ssl", {"sslmode": "verify-full"}),
        ("ssl=false&prepareThreshold=0", {}),
        ("ssl=true&sslmode=require&sslrootcert=/ca", {"sslmode": "require", "sslrootcert": "/ca"}),
        ("ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory", {"sslmode": "require"}),
        ("ApplicationName=a+b&loginTimeout=5", {"application_name": "a b", "connect_timeout": "5"}),
        ("currentSchema=icon&targetServerType=secondary", {"target_session_attrs": "standby"}),
    ],
)
def test_postgresql_properties(query, expected):
    arguments = get_connect_arguments(f"{POSTGRESQL}?{query}")
    assert arguments == {"host": "db1", "dbname": "idb", **expected}


def test_ssl_outside_jdbc_has_the_meaning_of_libpq():
    assert parse_url("postgresql://db1/idb?ssl=true").query == {"sslmode": "require"}
    assert parse_url("postgresql://db1/idb?ssl=false").query == {}


def test_postgresql_hosts_and_mariadb():
    arguments = get_connect_arguments("jdbc:postgresql://db1,db2:5433/idb")
    assert arguments == {"host": "db1,db2", "port": "5432,5433", "dbname": "idb"}
    url = parse_url("jdbc:mariadb://db1:3307/idb?user=gim&connectTimeout=1500")
    assert str(url) == "mysql+pymysql://gim@db1:3307/idb?connect_timeout=2"


@pytest.mark.parametrize(
    ("address", "message"),
    [
        (
            f"{SQL_SERVER};trustStore=a;trustStorePassword=Secret99",
            "trustStore, trustStorePassword",
        ),
        (f"{SQL_SERVER};authentication=ActiveDirectoryMSI", "authentication=ActiveDirectoryMSI"),
        (f"{SQL_SERVER};encrypt=true", "encrypt=true validates"),
        (f"{SQL_SERVER};encrypt=maybe", "encrypt=maybe"),
        (f"{SQL_SERVER};database=a;databaseName=b", "databaseName and database"),
        (f"{SQL_SERVER};integratedSecurity=true;user=gim", "integratedSecurity"),
        (f"{SQL_SERVER};Secret99", "not a database URL"),
        (f"{POSTGRESQL}?socketFactory=a&password=Secret99", "socketFactory"),
        (f"{POSTGRESQL}?sslfactory=org.example.Factory", "sslfactory"),
        (f"{POSTGRESQL}?currentSchema=a&default-schema=b", "Two schemas"),
        ("jdbc:oracle:thin:@db1/a?oracle.net.encryption_client=REQUIRED", "encryption_client"),
        ("jdbc:oracle:thin:@ldap://db1:389/icon", "ldap://"),
        ("jdbc:mariadb://db1/idb?useSSL=true", "useSSL=true"),
    ],
)
def test_an_untranslatable_property_is_refused_by_name(address, message):
    with pytest.raises(MartError, match=message) as error:
        parse_url(address)
    assert "Secret99" not in str(error.value)


@pytest.mark.parametrize(
    ("address", "password"),
    [
        (f"{SQL_SERVER};password=50%41x;user=gim", "50%41x"),
        (f"{SQL_SERVER};password={{a;b}};user=gim", "a;b"),
        (f"{SQL_SERVER};password={{{{a;b}}}}}}", "{a;b}"),
        (f"{SQL_SERVER};password = {{a;b}} ;;user=gim", "a;b"),
        (f"{SQL_SERVER}; password = a b ; user = gim; ", "a b"),
        (f"{SQL_SERVER};password=a?pwd=b+c", "a?pwd=b+c"),
        ("jdbc:jtds:sqlserver://db1/idb;password={ab}", "{ab}"),
        ("jdbc:oracle:thin:gim/50%41x@tcps://db1/icon", "50%41x"),
        ('jdbc:oracle:thin:gim/"{a;b}"@db1/icon', "{a;b}"),
        ("jdbc:oracle:thin:@db1/icon?user=gim&password=50%41x+", "50%41x+"),
        ("jdbc:mariadb://db1/idb?user=gim&password=50%41x", "50%41x"),
        (f"{POSTGRESQL}?password=50%2541x", "50%41x"),
        (f"{POSTGRESQL}?password={{a;b}}", "{a;b}"),
    ],
)
def test_a_password_is_decoded_as_its_jdbc_driver_does(address, password):
    assert parse_url(address).password == password


def test_a_schema_is_stored_in_the_url():
    url = parse_url(f"{SQL_SERVER};currentSchema=icon;database=idb")
    assert without_password(url) == "mssql+pymssql://db1:1433/idb?currentSchema=icon"
    with pytest.raises(MartError, match="Two schemas are specified, icon and other"):
        with_schema(url, "other")
    url = with_search_path(parse_url(f"{POSTGRESQL}?currentSchema=mart,+public"))
    assert url.query == {"options": "-csearch_path=mart,\\ public"}
