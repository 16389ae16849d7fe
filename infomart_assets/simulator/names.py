"""The DBIDs and names of a simulated centre's objects, from their numbers."""

import polars as pl

from infomart_assets.extract.files.gidb_rows.call_row_builder import Device
from infomart_assets.model.core.idb_codes import Codes

CODES = Codes()
TENANT, SWITCH = 101, 1
ROUTING_POINT = Device("RP_Main", CODES.device_routing_point[0], 900)
IVR_PORT = Device("IVR_Balance", CODES.device_ivr_port[0], 901)
_SUBJECTS = ("Sales", "Billing", "Support", "Claims", "Orders", "Returns", "Loans", "Cards")


def build_queue(number: pl.Expr) -> Device:
    subject = pl.lit(pl.Series(_SUBJECTS)).gather(number % len(_SUBJECTS))
    name = pl.format("{}_{}", subject, number // len(_SUBJECTS) + 1)
    return Device(name, CODES.device_queue[0], 1000 + number)


def build_virtual_queue(number: pl.Expr) -> Device:
    return Device(
        pl.format("VQ_{}", build_queue(number).name), CODES.device_virtual_queue[0], 2000 + number
    )


def build_desk(number: pl.Expr) -> Device:
    extension = 100_000 + number
    return Device(extension.cast(pl.String), CODES.device_extension[0], extension, 10_000 + number)


def format_user_name(number: pl.Expr) -> pl.Expr:
    return pl.format("agent{}", (number + 1).cast(pl.String).str.zfill(5))


def format_session_id(number: pl.Expr) -> pl.Expr:
    """The frame's `day_mark` column identifies the seed and the day."""
    return pl.format("S{}-{}", "day_mark", number)
