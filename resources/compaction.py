"""Selects the files of a table to compact."""

import math
from collections import defaultdict
from collections.abc import Iterable

from resources.integrity import parse_checksum
from resources.lake import FILE_ROWS, LakeFile

_FILES_PER_TIER = 8


def plan_tiered_compaction(files: Iterable[LakeFile]) -> list[list[LakeFile]]:
    """Returns the full tiers of similar-sized files, which limits write amplification."""
    tiers = defaultdict(list)
    for file in files:
        if file.rows <= FILE_ROWS // _FILES_PER_TIER:
            tiers[file.compaction_group, int(math.log(max(file.rows, 64), _FILES_PER_TIER))].append(
                file
            )
    return [tier for tier in tiers.values() if len(tier) >= _FILES_PER_TIER]


def plan_bin_packing(files: Iterable[LakeFile]) -> list[list[LakeFile]]:
    """Returns runs of files that are adjacent in time and total at most FILE_ROWS rows."""
    runs: list[list[LakeFile]] = []
    for file in sorted(files, key=lambda file: (file.compaction_group, file.min_ts)):
        run = runs[-1] if runs else []
        if (
            run
            and run[0].compaction_group == file.compaction_group
            and sum(member.rows for member in (*run, file)) <= FILE_ROWS
        ):
            run.append(file)
        else:
            runs.append([file])
    return [run for run in runs if len(run) > 1]


def list_lz4_files(files: Iterable[LakeFile]) -> list[LakeFile]:
    """Returns the files of stored format 1, which are LZ4_RAW and have no checksum in the name."""
    return [file for file in files if not parse_checksum(file.path)]
