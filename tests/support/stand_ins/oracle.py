"""A stand-in for Oracle Database 12.1 behind python-oracledb.

The rules are those of the SQL Language Reference ("Database Object Naming Rules", "Oracle SQL
Reserved Words") and the Database Reference ("Logical Database Limits").
"""

import re
from itertools import pairwise

import oracledb
from sqlalchemy.dialects.oracle import dictionary
from sqlglot import exp
from sqlglot.tokens import TokenType

from tests.support.postgres import PASSWORD
from tests.support.stand_ins.database import Connection, StandIn
from tests.support.stand_ins.translation import Rules, check_rule

RESERVED_WORDS = """
    ACCESS ADD ALL ALTER AND ANY AS ASC AUDIT BETWEEN BY CHAR CHECK CLUSTER COLUMN COLUMN_VALUE
    COMMENT COMPRESS CONNECT CREATE CURRENT DATE DECIMAL DEFAULT DELETE DESC DISTINCT DROP ELSE
    EXCLUSIVE EXISTS FILE FLOAT FOR FROM GRANT GROUP HAVING IDENTIFIED IMMEDIATE IN INCREMENT INDEX
    INITIAL INSERT INTEGER INTERSECT INTO IS LEVEL LIKE LOCK LONG MAXEXTENTS MINUS MLSLABEL MODE
    MODIFY NESTED_TABLE_ID NOAUDIT NOCOMPRESS NOT NOWAIT NULL NUMBER OF OFFLINE ON ONLINE OPTION OR
    ORDER PCTFREE PRIOR PUBLIC RAW RENAME RESOURCE REVOKE ROW ROWID ROWNUM ROWS SELECT SESSION SET
    SHARE SIZE SMALLINT START SUCCESSFUL SYNONYM SYSDATE TABLE THEN TO TRIGGER UID UNION UNIQUE
    UPDATE USER VALIDATE VALUES VARCHAR VARCHAR2 VIEW WHENEVER WHERE WITH
"""
_TYPES = {
    "integer": ("NUMBER", 10, 0),
    "bigint": ("NUMBER", 19, 0),
    "decimal": ("NUMBER", None, None),
    "float": ("FLOAT", 126, None),
    "boolean": ("NUMBER", 1, 0),
    "datetime": ("DATE", None, None),
    "text": ("VARCHAR2", None, None),
}
"""The name, precision and scale of each kind."""


def _check_statement(tree, tokens):
    for select in tree.find_all(exp.Select):
        check_rule(select.args.get("from_"), "ORA-00923: FROM keyword not found where expected")
    for condition in tree.find_all(exp.In):
        check_rule(len(condition.expressions) <= 1000, "ORA-01795: more than 1000 values in a list")
    check_rule(all(token.token_type != TokenType.MOD for token in tokens), "ORA-00911: invalid %")
    table_aliases = {alias.this.meta["start"] for alias in tree.find_all(exp.TableAlias)}
    for previous, token in pairwise(tokens):
        has_keyword = previous.token_type == TokenType.ALIAS and token.start in table_aliases
        check_rule(not has_keyword, "ORA-00933: AS before a table alias")
    for comparison in tree.find_all(exp.GT, exp.GTE, exp.LT, exp.LTE, exp.EQ):
        value = comparison.expression
        # The default NLS_DATE_FORMAT is DD-MON-RR.
        is_iso_date = value.is_string and re.match(r"\d{4}-\d\d-\d\d", value.name)
        check_rule(not is_iso_date, "ORA-01861: literal does not match format string")


class OracleStandIn(StandIn):
    driver, default_schema, catalog_metadata = oracledb, "TESTER", dictionary.dictionary_meta
    rules = Rules("oracle", frozenset(RESERVED_WORDS.split()), 30, 1000, True, _check_statement)

    def __init__(self, name):
        self.url = f"jdbc:oracle:thin:tester/{PASSWORD}@//127.0.0.1:1521/{name}"
        self._schemas = set()
        super().__init__()
        self.create_catalog_view("dual", ["dummy"])
        self.insert_row("dual", dummy="X")
        self._register_schema(self.default_schema)

    @staticmethod
    def connect(stand_ins, dsn, user=None, password=None, **parameters):
        address = oracledb.ConnectParams(**parameters)
        address.parse_connect_string(dsn)
        if (user, password) != ("tester", PASSWORD) or address.service_name not in stand_ins:
            raise oracledb.DatabaseError("ORA-01017: invalid username/password; logon denied")
        return _OracleConnection(stand_ins[address.service_name])

    def create_catalog_view(self, name, columns):
        super().create_catalog_view(name.replace(dictionary.DB_LINK_PLACEHOLDER, ""), columns)

    def _register_schema(self, schema):
        if schema not in self._schemas:
            self._schemas.add(schema)
            self.insert_row("all_users", username=schema)

    def register_table(self, schema, table):
        self._register_schema(schema)
        owner = {"owner": schema, "table_name": table.name}
        self.insert_row("all_tables", **owner, tablespace_name="SYSTEM")
        self.insert_row("all_objects", owner=schema, object_name=table.name, object_type="TABLE")
        for position, (name, kind) in enumerate(table.kinds.items(), 1):
            type_name, precision, scale = _TYPES[kind]
            self.insert_row(
                "all_tab_cols",
                **owner,
                column_name=name,
                column_id=position,
                data_type=type_name,
                data_precision=precision,
                data_scale=scale,
                char_length=255,
                nullable="Y",
                hidden_column="NO",
            )
        constraint = {**owner, "constraint_name": f"PK_{table.name}"}
        if table.primary_key:
            self.insert_row("all_constraints", **constraint, constraint_type="P")
        for position, name in enumerate(table.primary_key, 1):
            self.insert_row("all_cons_columns", **constraint, column_name=name, position=position)

    def register_synonym(self, schema, name):
        target = {"table_owner": schema, "table_name": name}
        self.insert_row("all_synonyms", owner=self.default_schema, synonym_name=name, **target)

    def convert_input(self, value, kind):
        """Oracle stores an empty string as null."""
        return None if value == "" else super().convert_input(value, kind)

    def convert_value(self, value, kind):
        """The driver returns a whole NUMBER as an integer."""
        return int(value) if isinstance(value, float) and value.is_integer() else value


class _OracleConnection(Connection):
    version, max_identifier_length = "12.1.0.2.0", 30
    type_codes = (oracledb.DB_TYPE_NUMBER, oracledb.DB_TYPE_VARCHAR)

    def run_statement(self, sql, parameters):
        if "sys_context" in sql:
            return [("SCHEMA", "text")], [(self.database.default_schema,)]
        if sql == "SELECT 1.1 FROM DUAL":
            return [("1.1", "text")], [("1.1",)]
        return self.database.run_query(sql, parameters)
