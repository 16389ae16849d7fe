"""The location of a mart when no home directory is specified."""

HOME_VARIABLE = "INFOMART_HOME"
DEFAULT_HOME = "mart"
