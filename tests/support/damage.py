"""Corrupts files of the lake."""

import os


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-20])


def empty_file(path):
    path.write_bytes(b"")


def delete_file(path):
    path.unlink()


def flip_bit(path):
    """Keeps the size and the modification time, as a failing disk does."""
    content, status = bytearray(path.read_bytes()), path.stat()
    content[len(content) // 4] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


DAMAGE_FUNCTIONS = (truncate_file, empty_file, delete_file, flip_bit)


def damage_table(mart, table_name, damage_file=truncate_file):
    """Damages the table's largest file, and returns its path."""
    files = mart.lake.take_snapshot().list_files(mart.catalog.tables[table_name])
    path = mart.lake.root / max(files, key=lambda file: file.rows).path
    damage_file(path)
    return path
