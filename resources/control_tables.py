"""The tables of the control database."""

from resources.table import Column, Table, View, bigint, integer, text, timestamp


def _declare_control_table(
    name: str, description: str, key: tuple[str, ...], *columns: Column
) -> Table:
    return Table(name, description, "control", key, columns)


_JOB = (
    text("JOB_ID", "One run of a job."),
    text("JOB_NAME", "The job, such as Job_TransformGIM."),
    text("JOB_VERSION", "The release that ran it."),
)
_COMMIT_NUMBER = bigint("COMMIT_NUMBER", "The commit's place in the order of all commits.")
_CREATED_TS = bigint("CREATED_TS", "When the row was written.")
_DATA_SOURCE_KEY = integer("DATA_SOURCE_KEY", "The source, in CTL_DS.")
_TABLE_NAME = text("TABLE_NAME", "The table.")
_RANGE = (
    bigint("START_TS", "The first second of the range."),
    bigint("END_TS", "The first second after the range."),
)

CTL_STATE = _declare_control_table(
    "CTL_STATE",
    "One named value: a counter, a watermark or a setting that the stored data depends on.",
    ("NAME",),
    text("NAME", "The value's name."),
    text("VALUE", "The value, as JSON."),
    _COMMIT_NUMBER,
)
CTL_DS = _declare_control_table(
    "CTL_DS",
    "One source of data: an IDB or a family of files.",
    ("DATA_SOURCE_KEY",),
    _DATA_SOURCE_KEY,
    text("NAME", "The source's name."),
    text("KIND", "`idb`, or the format of the files."),
    text("URL", "An IDB's address, without its password."),
    text("HA_SET", "The set of redundant IDBs that it belongs to."),
    text("UNAVAILABLE", "Measures that it cannot supply. Their zeros are not true zeros."),
    bigint("LATEST_DATA_TS", "The newest event taken from it."),
)
CTL_AUDIT_LOG = _declare_control_table(
    "CTL_AUDIT_LOG",
    "One committed transaction.",
    ("AUDIT_KEY",),
    bigint("AUDIT_KEY", "What CREATE_AUDIT_KEY and UPDATE_AUDIT_KEY point at."),
    _COMMIT_NUMBER,
    *_JOB[:2],
    text("DAGSTER_RUN_ID", "The Dagster run that made it, if one did."),
    timestamp("CREATED", "When the work began, in UTC."),
    timestamp("INSERTED", "When it was committed, in UTC."),
    integer("PROCESSING_STATUS_KEY", "Reserved."),
    bigint("MIN_START_DATE_TIME_KEY", "The first quarter-hour that it touched."),
    bigint("MAX_START_DATE_TIME_KEY", "The last quarter-hour that it touched."),
    bigint("MAX_CHUNK_TS", "The newest time in the rows written."),
    _DATA_SOURCE_KEY,
    bigint("ROW_COUNT", "Rows written."),
    _CREATED_TS,
)
CTL_AUDIT_CHANGE = _declare_control_table(
    "CTL_AUDIT_CHANGE",
    "One range of time in which one commit changed one table. A table without time has 0 to 0.",
    ("COMMIT_NUMBER", "TABLE_NAME", "START_TS"),
    _COMMIT_NUMBER,
    _TABLE_NAME,
    *_RANGE,
)
CTL_ETL_HISTORY = _declare_control_table(
    "CTL_ETL_HISTORY",
    "One finished run of a job.",
    ("JOB_ID",),
    *_JOB,
    text("WORKFLOW_TYPE", "INTEGRATED under Dagster, else AUTONOMOUS."),
    timestamp("LOCAL_START_TIME", "Its start, in the mart's zone."),
    timestamp("LOCAL_END_TIME", "Its end, in the mart's zone."),
    timestamp("GMT_START_TIME", "Its start, in UTC."),
    timestamp("GMT_END_TIME", "Its end, in UTC."),
    integer("DURATION", "Seconds that it took."),
    text("STATUS", "COMPLETE or FAILED."),
    text("ERROR", "Why it failed."),
    _CREATED_TS,
)
CTL_EXTRACT_HISTORY = _declare_control_table(
    "CTL_EXTRACT_HISTORY",
    "One chunk read from a table or file. ROWS_READ = ROW_COUNT + repeated + ignored + rejected.",
    (),
    text("TABLE_NAME", "The source table or file."),
    _DATA_SOURCE_KEY,
    integer("DATA_SOURCE_TYPE", "1 for calls and agents, 4 for configuration."),
    bigint("ROWS_READ", "Rows read."),
    bigint("ROW_COUNT", "Rows used: new or changed."),
    bigint("ROWS_REPEATED", "Rows that the mart already had."),
    bigint("ROWS_IGNORED", "Rows that the mapping says to pass over."),
    bigint("ROWS_REJECTED", "Rows set aside in STG_REJECTS."),
    timestamp("MAX_TIME", "The newest time read, in UTC."),
    bigint("MAX_TS", "The newest time read."),
    integer("ICON_DBID", "Reserved; 0."),
    integer("DSS_ID", "Reserved."),
    integer("PROVIDERTAG", "Reserved."),
    timestamp("EXTRACT_START_TIME", "When the transaction began, in UTC."),
    timestamp("EXTRACT_END_TIME", "When the chunk was stored, in UTC."),
    *_JOB,
    text("DAP_NAME", "The source's name."),
    bigint("CREATE_AUDIT_KEY", "The transaction, in CTL_AUDIT_LOG."),
    _CREATED_TS,
)
CTL_PENDING = _declare_control_table(
    "CTL_PENDING",
    "One range of time that a stage has still to work through.",
    (),
    text("STAGE", "What must be done: a transform or a hierarchy."),
    *_RANGE,
    bigint("SINCE_AUDIT_KEY", "Only rows changed by this transaction or a later one; 0 for all."),
    _COMMIT_NUMBER,
)
CTL_LAKE_FILE = _declare_control_table(
    "CTL_LAKE_FILE",
    "One Parquet file of the lake. A reader at commit N sees those added, and not removed, by N.",
    ("PATH",),
    text("PATH", "Its place below the lake's root."),
    _TABLE_NAME,
    bigint("ROW_COUNT", "Its rows."),
    bigint("BYTES", "Its size."),
    bigint("MIN_TS", "The earliest time of its rows."),
    bigint("MAX_TS", "The latest time of its rows."),
    bigint("MAX_END_TS", "The latest end of its rows."),
    bigint("AUDIT_KEY", "The transaction that wrote it."),
    bigint("ADDED_COMMIT", "The commit that added it."),
    bigint("REMOVED_COMMIT", "The commit that superseded it."),
    bigint("REMOVED_TS", "When it was superseded."),
)
CTL_LAKE_TABLE = _declare_control_table(
    "CTL_LAKE_TABLE",
    "One table of the lake, and how far its Delta log has followed the commits.",
    ("TABLE_NAME",),
    _TABLE_NAME,
    bigint("CHANGED_COMMIT", "The last commit that changed it."),
    bigint("LOGGED_COMMIT", "The last commit that its Delta log shows."),
    bigint("DELTA_VERSION", "The Delta version that shows that commit."),
)

CONTROL_TABLES = (
    CTL_AUDIT_LOG,
    CTL_AUDIT_CHANGE,
    CTL_ETL_HISTORY,
    CTL_EXTRACT_HISTORY,
    CTL_DS,
    CTL_PENDING,
    CTL_STATE,
    CTL_LAKE_FILE,
    CTL_LAKE_TABLE,
)

CONTROL_VIEWS = (
    View("ADMIN_AUDIT_LOG", "One committed transaction.", "SELECT * FROM CTL_AUDIT_LOG"),
    View(
        "ADMIN_ETL_JOB_HISTORY",
        "One finished run of a job.",
        """SELECT JOB_ID, JOB_NAME, JOB_VERSION, GMT_START_TIME AS START_TIME,
                  GMT_END_TIME AS END_TIME, DURATION, STATUS, ERROR
           FROM CTL_ETL_HISTORY""",
    ),
    View(
        "ADMIN_ETL_JOB_STATUS",
        "The latest run of one job.",
        """SELECT * FROM ADMIN_ETL_JOB_HISTORY WHERE (JOB_NAME, START_TIME) IN
               (SELECT JOB_NAME, MAX(START_TIME) FROM ADMIN_ETL_JOB_HISTORY GROUP BY JOB_NAME)""",
    ),
    View(
        "ADMIN_ETL_STEP_HISTORY",
        "One step of a job, which is one transaction.",
        """SELECT JOB_ID, JOB_NAME, AUDIT_KEY, CREATED AS START_TIME, INSERTED AS END_TIME,
                  ROW_COUNT
           FROM CTL_AUDIT_LOG""",
    ),
    View(
        "ADMIN_EXTRACT_HISTORY",
        "One chunk read from a source table or file.",
        """SELECT h.JOB_ID, h.JOB_NAME, h.JOB_VERSION, h.EXTRACT_START_TIME AS START_TIME,
                  h.EXTRACT_END_TIME AS END_TIME, j.DURATION, h.DAP_NAME AS DBCONNECTION,
                  h.ICON_DBID, h.TABLE_NAME, h.MAX_TIME AS LATEST_DATA_TIME, h.ROW_COUNT
           FROM CTL_EXTRACT_HISTORY h LEFT JOIN CTL_ETL_HISTORY j ON j.JOB_ID = h.JOB_ID""",
    ),
)
