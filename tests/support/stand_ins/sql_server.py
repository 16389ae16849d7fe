"""A stand-in for SQL Server 2019 behind pymssql.

The rules are those of "Reserved Keywords (Transact-SQL)", "Database identifiers" and "Maximum
capacity specifications". The collation is case-sensitive, and the login's date format is dmy.
"""

import re
from decimal import Decimal

import pymssql
from sqlalchemy.dialects.mssql import information_schema
from sqlglot import exp

from tests.support.postgres import PASSWORD
from tests.support.stand_ins.database import Connection, StandIn
from tests.support.stand_ins.translation import Rules, check_rule

RESERVED_WORDS = """
    ADD ALL ALTER AND ANY AS ASC AUTHORIZATION BACKUP BEGIN BETWEEN BREAK BROWSE BULK BY CASCADE
    CASE CHECK CHECKPOINT CLOSE CLUSTERED COALESCE COLLATE COLUMN COMMIT COMPUTE CONSTRAINT CONTAINS
    CONTAINSTABLE CONTINUE CONVERT CREATE CROSS CURRENT CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP
    CURRENT_USER CURSOR DATABASE DBCC DEALLOCATE DECLARE DEFAULT DELETE DENY DESC DISK DISTINCT
    DISTRIBUTED DOUBLE DROP DUMP ELSE END ERRLVL ESCAPE EXCEPT EXEC EXECUTE EXISTS EXIT EXTERNAL
    FETCH FILE FILLFACTOR FOR FOREIGN FREETEXT FREETEXTTABLE FROM FULL FUNCTION GOTO GRANT GROUP
    HAVING HOLDLOCK IDENTITY IDENTITY_INSERT IDENTITYCOL IF IN INDEX INNER INSERT INTERSECT INTO IS
    JOIN KEY KILL LEFT LIKE LINENO LOAD MERGE NATIONAL NOCHECK NONCLUSTERED NOT NULL NULLIF OF OFF
    OFFSETS ON OPEN OPENDATASOURCE OPENQUERY OPENROWSET OPENXML OPTION OR ORDER OUTER OVER PERCENT
    PIVOT PLAN PRECISION PRIMARY PRINT PROC PROCEDURE PUBLIC RAISERROR READ READTEXT RECONFIGURE
    REFERENCES REPLICATION RESTORE RESTRICT RETURN REVERT REVOKE RIGHT ROLLBACK ROWCOUNT ROWGUIDCOL
    RULE SAVE SCHEMA SECURITYAUDIT SELECT SEMANTICKEYPHRASETABLE SEMANTICSIMILARITYDETAILSTABLE
    SEMANTICSIMILARITYTABLE SESSION_USER SET SETUSER SHUTDOWN SOME STATISTICS SYSTEM_USER TABLE
    TABLESAMPLE TEXTSIZE THEN TO TOP TRAN TRANSACTION TRIGGER TRUNCATE TRY_CONVERT TSEQUAL UNION
    UNIQUE UNPIVOT UPDATE UPDATETEXT USE USER VALUES VARYING VIEW WAITFOR WHEN WHERE WHILE WITH
    WRITETEXT
"""
_TYPES = {
    "integer": ("int", 10, 0),
    "bigint": ("numeric", 19, 0),
    "decimal": ("numeric", 38, 6),
    "float": ("float", 53, 0),
    "boolean": ("bit", 1, 0),
    "datetime": ("datetime", 23, 3),
    "text": ("varchar", 0, 0),
}
"""The name, precision and scale of each kind."""
_CONVERTERS = {"bigint": Decimal, "decimal": lambda value: Decimal(str(value)), "boolean": bool}
_SERVER_VALUES = {
    "@@version": "Microsoft SQL Server 2019 (RTM) - 15.0.2000.5 (X64)",
    "schema_name()": "dbo",
    "sys.system_views": "dm_exec_sessions",
    "transaction_isolation_level": "READ COMMITTED",
    "test max support": "test max support",
    "fn_listextendedproperty": 1,
}
"""The result of each query that the dialect sends when it connects, by a part of its text."""


def _check_statement(tree, _):
    for subquery in tree.find_all(exp.Subquery):
        is_ordered, is_limited = (subquery.this.args.get(name) for name in ("order", "limit"))
        check_rule(is_limited or not is_ordered, "Msg 1033: ORDER BY in a subquery needs TOP")
        is_derived_table = isinstance(subquery.parent, exp.From | exp.Join)
        check_rule(
            subquery.alias or not is_derived_table, "Msg 102: a derived table needs an alias"
        )


class SqlServerStandIn(StandIn):
    driver, default_schema, catalog_metadata = pymssql, "dbo", information_schema.ischema
    rules = Rules("tsql", frozenset(RESERVED_WORDS.split()), 128, 4096, False, _check_statement)

    def __init__(self, name):
        self.url = f"jdbc:sqlserver://127.0.0.1;databaseName={name};user=tester;password={PASSWORD}"
        self._schemas = set()
        super().__init__()
        self.create_catalog_view("sys.synonyms", ["name", "schema_id"])
        # In the catalog views, each object's id is its name.
        for name in {name for name, _, _ in _TYPES.values()}:
            self.insert_row("sys.types", name=name, user_type_id=name, system_type_id=name)
        self._register_schema(self.default_schema)

    @staticmethod
    def connect(stand_ins, host, database, user=None, password=None, **_):
        if (user, password) != ("tester", PASSWORD) or database not in stand_ins:
            raise pymssql.OperationalError(18456, f"Login failed for user '{user}' at {host}.")
        return _SqlServerConnection(stand_ins[database])

    def _register_schema(self, schema):
        if schema not in self._schemas:
            self._schemas.add(schema)
            self.insert_row("INFORMATION_SCHEMA.SCHEMATA", schema_name=schema)
            self.insert_row("sys.schemas", name=schema, schema_id=schema)

    def register_table(self, schema, table):
        self._register_schema(schema)
        object_id = f"{schema}.{table.name}"
        listing = {"table_schema": schema, "table_name": table.name, "table_type": "BASE TABLE"}
        self.insert_row("INFORMATION_SCHEMA.TABLES", **listing)
        self.insert_row(
            "sys.objects", object_id=object_id, name=table.name, schema_id=schema, type="U"
        )
        for position, (name, kind) in enumerate(table.kinds.items(), 1):
            type_name, precision, scale = _TYPES[kind]
            self.insert_row(
                "sys.columns",
                object_id=object_id,
                name=name,
                column_id=position,
                user_type_id=type_name,
                precision=precision,
                scale=scale,
                max_length=255,
            )
            if name in table.primary_key:
                key = {"column_id": position, "key_ordinal": table.primary_key.index(name)}
                self.insert_row("sys.index_columns", object_id=object_id, index_id=1, **key)
        if table.primary_key:
            self.insert_row("sys.indexes", object_id=object_id, index_id=1, is_primary_key=1)
            self.insert_row(
                "sys.key_constraints", parent_object_id=object_id, unique_index_id=1, type="PK"
            )

    def register_synonym(self, schema, name):
        self.insert_row("sys.synonyms", name=name, schema_id=self.default_schema)

    def convert_value(self, value, kind):
        return _CONVERTERS[kind](value) if kind in _CONVERTERS else value


class _SqlServerConnection(Connection):
    date_format, type_codes = "dmy", (pymssql.NUMBER.value, pymssql.STRING.value)

    def autocommit(self, is_enabled):
        self.is_autocommit = is_enabled

    def run_statement(self, sql, parameters):
        for text, value in _SERVER_VALUES.items():
            if text in sql:
                return [("", "text")], [(value,)]
        if match := re.fullmatch(r"SET DATEFORMAT (\w+)", sql):
            self.date_format = match[1]
            return [], []
        if self.date_format == "dmy":
            # A `datetime` literal that starts with its year is then read as year, day, month.
            sql = re.sub(r"'(\d{4})-(\d\d)-(\d\d) ", r"'\1-\3-\2 ", sql)
        if parameters:
            sql = re.sub(r"%\((\w+)\)s", r":\1", sql)
        return self.database.run_query(sql, parameters)
