"""Writing files and loading them."""

from infomart_assets.extract.load.file_loading import load_files


def load_content(mart, content, kind, name="input", **options):
    """Writes `content` (text or bytes) to a file next to the mart, loads it and returns
    its counts.
    """
    path = mart.home.parent / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    ((_, row_counts),) = load_files(mart, [path], kind, **options)
    return row_counts
