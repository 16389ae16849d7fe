"""How a source format is declared."""

from dataclasses import dataclass

from resources.table import Table, View


@dataclass(frozen=True)
class SourceFormat:
    name: str
    """The value of `--format`, which is stored as the kind of its sources."""
    loader: str
    """Its `Loader` class, as `module:Class`. Only a job that loads or rebuilds files imports it."""
    tables: tuple[Table, ...]
    """The staging tables that it adds to the catalog. Their columns declare the masks."""
    views: tuple[View, ...] = ()
    takes_mapping: bool = False
    """Whether it accepts `--mapping`, which `Loader.configure` reads."""
    needs_mapping: bool = False
    """Whether it reads nothing without a mapping, which may be a preset."""
    reads_database: bool = False
    """Whether it accepts a database URL, which `Loader.read_database` reads."""
    is_appended: bool = False
    """Whether a watched file is read while it grows, not once it has stopped changing."""
