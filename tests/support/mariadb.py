"""A real MariaDB server on loopback, for tests and benchmarks."""

import getpass
import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import pymysql

from tests.support.postgres import PASSWORD, find_free_port, wait_for_port
from tests.support.source_tables import WritableDatabase

_TYPES = {
    "integer": "BIGINT",
    "bigint": "DECIMAL(19)",
    "decimal": "DECIMAL(38, 6)",
    "float": "DOUBLE",
    "boolean": "BOOLEAN",
    "datetime": "DATETIME(6)",
    "text": "TEXT",
}


def find_program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


class MariaDb:
    def __init__(self, port):
        self.port = port

    def connect(self, **parameters):
        login = {"user": "tester", "password": PASSWORD, "autocommit": True}
        return pymysql.connect(host="127.0.0.1", port=self.port, **login, **parameters)

    def create_database(self):
        return MariaDbDatabase(self, f"db_{uuid.uuid4().hex[:12]}")


class MariaDbDatabase(WritableDatabase):
    """MariaDB's schemas are the server's databases, so they outlive this one until `drop`."""

    def __init__(self, server, name):
        self.server, self.name, self._schemas = server, name, {name}
        self.url = f"mysql+pymysql://tester:{PASSWORD}@127.0.0.1:{server.port}/{name}"
        with closing(server.connect()) as connection:
            connection.cursor().execute(f"CREATE DATABASE {name}")

    def execute_sql(self, sql):
        with closing(self.server.connect(database=self.name)) as connection:
            cursor = connection.cursor()
            cursor.execute(sql)
            return cursor.fetchall()

    def write_tables(self, tables, schema):
        self._schemas.add(schema := schema or self.name)
        with closing(self.server.connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(f"CREATE DATABASE IF NOT EXISTS `{schema}`")
            connection.select_db(schema)
            for name, kinds, rows, primary_key in tables:
                columns = [
                    f"`{column}` "
                    + ("VARCHAR(255)" if column in primary_key and kind == "text" else _TYPES[kind])
                    for column, kind in kinds.items()
                ]
                columns += [f"PRIMARY KEY (`{'`, `'.join(primary_key)}`)"] if primary_key else []
                cursor.execute(f"CREATE OR REPLACE TABLE `{name}` ({', '.join(columns)})")
                placeholders = ", ".join(["%s"] * len(kinds))
                cursor.executemany(f"INSERT INTO `{name}` VALUES ({placeholders})", rows)

    def create_synonyms(self, schema):
        """MariaDB has no synonyms, so these are views."""
        for (name,) in self.execute_sql(f"SHOW TABLES FROM `{schema}`"):
            self.execute_sql(f"CREATE VIEW `{name}` AS SELECT * FROM `{schema}`.`{name}`")

    def drop(self):
        with closing(self.server.connect()) as connection:
            for schema in self._schemas:
                connection.cursor().execute(f"DROP DATABASE IF EXISTS `{schema}`")


@contextmanager
def run_mariadb():
    with tempfile.TemporaryDirectory(prefix="infomart-mariadb-") as directory:
        port, init_file = find_free_port(), Path(directory, "init.sql")
        init_file.write_text(
            f"GRANT ALL ON *.* TO tester@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
        )
        options = [
            *("--no-defaults", f"--datadir={directory}/data", f"--user={getpass.getuser()}"),
            *("--innodb-log-file-size=16M", "--innodb-flush-log-at-trx-commit=0"),
            "--skip-name-resolve",
        ]
        install = [find_program("mariadb-install-db"), *options, "--skip-test-db"]
        subprocess.run(install, check=True, capture_output=True)
        command = [
            *(find_program("mariadbd"), *options, f"--init-file={init_file}"),
            *("--bind-address=127.0.0.1", f"--port={port}", f"--socket={directory}/socket"),
            *("--character-set-server=utf8mb4", f"--log-error={directory}/log"),
        ]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                wait_for_port(port, process)
                yield MariaDb(port)
            finally:
                process.kill()
