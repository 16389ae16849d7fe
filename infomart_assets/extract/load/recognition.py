"""Chooses a file's format and mapping from its content, where the command does not give them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from infomart_assets.extract.files.formats.call_table import mapping_inference as call_inference
from infomart_assets.extract.files.readers.text_files import open_text, read_first_lines
from infomart_assets.extract.files.readers.workbooks import convert_to_text
from infomart_assets.extract.files.table_mapping import PRESETS, read_settings
from infomart_assets.extract.files.table_sample import read_sample
from infomart_assets.extract.iwd import mapping_inference as task_inference
from infomart_assets.extract.load.file_loading import LOADERS
from infomart_assets.model.formats.asterisk import ASTERISK
from infomart_assets.model.formats.call_table import CALLS
from infomart_assets.model.formats.registry import FORMATS
from infomart_assets.model.formats.task_table import TASKS
from resources.errors import MartError

_PREFIX_LENGTH = 4096


class FileLayout(NamedTuple):
    kind: str
    mapping: Path | None
    recognized_as: str | None = None
    """The name of the format or preset, if it was chosen from a file's content."""


def choose_layout(paths: Sequence[Path | str], kind: str | None, mapping: str | None) -> FileLayout:
    """Completes `--format` and `--mapping`, which is a file or the start of presets' names."""
    if mapping and Path(mapping).is_file():
        return FileLayout(kind or _get_mapping_format(Path(mapping)), Path(mapping))
    if kind and not mapping and not FORMATS[kind].needs_mapping:
        return FileLayout(kind, None)
    candidates = _list_layouts(kind)
    if mapping:
        candidates = [
            FileLayout(kind or _get_mapping_format(path), path, name)
            for name, path in PRESETS.items()
            if f"{name}-".startswith(f"{mapping}-")
        ]
        if not candidates:
            raise MartError(f"--mapping: {mapping} is no file, and none of {', '.join(PRESETS)}.")
    files = [path for path in paths if isinstance(path, Path)]
    if not mapping and len(files) < len(paths):
        raise MartError("A database's URL needs --format.")
    if not (mapping and len(candidates) == 1) and (layout := _recognize_layout(files, candidates)):
        return layout
    if mapping:
        # Reading the file then says which columns it lacks.
        exact_matches = (entry for entry in candidates if entry.recognized_as == mapping)
        return next(exact_matches, candidates[0])._replace(recognized_as=None)
    if not (file := next(filter(_has_content, files), None)):
        raise MartError("There is no file with content to recognise. Give --format.")
    raise MartError(
        f"{file} is in no layout that is known. For a table of calls or tickets, run"
        f" `infomart load --suggest-mapping {file} > mapping.toml`, check the result, and give it"
        " as --mapping FILE. For a file in a known format, --format says what is wrong with it."
    )


def suggest_mapping(path: Path, kind: str | None) -> str:
    """Returns the text of the preset that fits `path`, or else of an inferred mapping."""
    if kind and not FORMATS[kind].needs_mapping:
        raise MartError(f"--suggest-mapping is for --format {CALLS.name} or {TASKS.name}.")
    if layout := _recognize_layout([path], _list_layouts(kind)):
        if not layout.mapping and layout.kind not in PRESETS:
            raise MartError(f"{path} is in the format {layout.kind}, and needs no mapping.")
        return (layout.mapping or PRESETS[layout.kind]).read_text(encoding="utf-8")
    if kind == TASKS.name or (not kind and _has_task_headers(path)):
        return task_inference.suggest_mapping(path)
    return call_inference.suggest_mapping(path)


def _has_task_headers(path: Path) -> bool:
    def list_fields(headers: list[str]) -> list[str]:
        return [*task_inference.infer_columns(headers), *call_inference.infer_columns(headers)]

    headers = list(read_sample(path, list_fields))
    task_fields, call_fields = (
        module.infer_columns(headers).keys() for module in (task_inference, call_inference)
    )
    if call_fields & {"talk", "wait", "ring", "answer", "length"}:
        return False
    return bool(task_fields & {"created", "finished", "priority"}) or len(task_fields) > len(
        call_fields
    )


def _get_mapping_format(path: Path) -> str:
    """Returns the mapping's `format`, or else the one that its fields belong to."""
    settings = read_settings(path)
    fields = {*columns} if isinstance(columns := settings.get("columns"), dict) else set()
    is_task_table = fields & {"state", "created", "finished"}
    default = ASTERISK if "event" in fields else TASKS if is_task_table else CALLS
    if (kind := str(settings.get("format", default.name))) not in FORMATS:
        raise MartError(f"{path}: `format` must be one of {', '.join(FORMATS)}.")
    return kind


def _list_layouts(kind: str | None) -> list[FileLayout]:
    """Returns the formats that need no mapping, and the presets of the other formats."""
    layouts = [FileLayout(name, None, name) for name in FORMATS if not FORMATS[name].needs_mapping]
    for name, path in PRESETS.items():
        if name not in FORMATS and FORMATS[preset_kind := _get_mapping_format(path)].needs_mapping:
            layouts.append(FileLayout(preset_kind, path, name))
    return [layout for layout in layouts if kind in (None, layout.kind)]


def _recognize_layout(files: Sequence[Path], candidates: list[FileLayout]) -> FileLayout | None:
    """Returns the first of `candidates` that fits the first of `files` that has content."""
    if not (file := next(filter(_has_content, files), None)):
        return None
    with TemporaryDirectory() as temporary_directory:
        text_path = convert_to_text(file, Path(temporary_directory))
        # A file that is not text gets that error, and not one about its layout.
        read_first_lines(text_path, 1)
        # JSON can be one long line, and a table has no JSON record: either is slow to search.
        if re.match(r"[\s\[]*\{", _read_prefix(text_path)):
            candidates = [layout for layout in candidates if not layout.mapping]
        for layout in sorted(candidates, key=lambda layout: not layout.mapping):
            with suppress(MartError):
                loader, _ = LOADERS[layout.kind].configure(layout.kind, layout.mapping, None)
                if loader.recognize_file(text_path):
                    return layout
    return None


def _has_content(path: Path) -> bool:
    return bool(_read_prefix(path).strip("[]{} \t\n"))


def _read_prefix(path: Path) -> str:
    with open_text(path) as file:
        return file.read(_PREFIX_LENGTH)
