"""An open contact-centre data mart."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from infomart_assets.serving.explain.frames import MartReader


def open_mart(home: str | os.PathLike[str] | None = None) -> MartReader:
    """Opens the mart in `home`, by default the command line's, for reading as data frames."""
    # Every command imports this package, and most of them need no Polars.
    from infomart_assets.serving.explain.frames import MartReader

    return MartReader(home)
