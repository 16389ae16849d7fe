"""Finds what an inferred mapping leaves open, where the answer would change the figures."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import compress

from infomart_assets.extract.files.table_sample import (
    Sample,
    format_values,
    list_values,
    match_normalized,
)

MAX_CATEGORY_COUNT = 20
"""A column with more distinct values is free text or an id, and not a classification."""
OTHER_MEDIA = "(web|live)?chat|e?mail|sms|text|whatsapp|messag(e|ing)|social|video|fax|task"
_UNANSWERED_VALUE = (
    ".*(abandon|missed|noanswer|unanswered|notanswered|voicemail|cancel|timeout|overflow).*"
    "|.*h[au]ngup.*queue|busy|failed|lost|dropped"
)
_DIVERTED_VALUE = ".*(voicemail|timeout|timedout|overflow|exitwithkey).*"
_AUTOMATED_AGENT = ".*(voicemail|autoattendant).*|ivr.*|vm|vdcl|system|no(agent|server)|unassigned"
_UNANSWERED_HEADER = ".*(abandon|missed|unanswered|voicemail|cancel).*"
_OUTCOME_HEADER = ".*(outcome|disposition|result|status|state|cause|answer|handled)(code)?"
_MEDIUM_HEADER = "(contact|interaction)?(medium|media|channel)(type|name)?"
_DIRECTION_HEADER = ".*(direction|outbound|outgoing).*|initiationmethod"
_CALL_ID_HEADER = (
    ".*(linked|session|conversation|parent|root|initial|global|master|original|call|interaction)"
    "(call|contact)?(id|sid|uuid|guid|key|ref|reference)|conv(id|ref)|uuid|guid|ucid|linkid"
)
_LEGS = "If the rows are legs of calls, set legs = true and make this column the `id`."


def find_questions(
    sample: Sample, columns: dict[str, str], answered: list[bool], has_outcome_flag: bool
) -> dict[str, str]:
    """Returns a question for each column in doubt. `answered` has each row's inferred outcome."""
    questions = dict(_check_ids(sample, columns))
    has_outcome = bool({"outcome", "answer"} & columns.keys())
    if not has_outcome_flag:
        questions |= _check_agents(sample, columns, answered)
    for name, values in sample.items():
        distinct_values = list_values(values)
        if name in columns.values() or not distinct_values:
            continue
        is_category, examples = (
            len(distinct_values) <= MAX_CATEGORY_COUNT,
            format_values(distinct_values),
        )
        of_answered = list_values(compress(values, answered))
        contradicts = (is_category and match_normalized(_UNANSWERED_VALUE, of_answered)) or (
            match_normalized(_UNANSWERED_HEADER, [name])
            and len(match_normalized("n|no|false|0+", of_answered)) < len(of_answered)
        )
        is_outcome = is_category and len(of_answered) > 1 and not has_outcome
        if (contradicts and not has_outcome_flag) or (
            is_outcome and match_normalized(_OUTCOME_HEADER, [name])
        ):
            questions[name] = (
                f"Calls taken as answered have {format_values(of_answered)} here."
                " If that says that some were not, make this column the `outcome`."
            )
        elif is_category and match_normalized(_DIVERTED_VALUE, {*values} - {*of_answered}):
            questions[name] = (
                f"Every unanswered call is taken as abandoned. If {examples} say that some timed"
                " out or went to voicemail, give `outcome` a selector, and list them as `diverted`."
            )
        elif is_category and _is_medium_column(name, distinct_values):
            if "medium" not in columns:
                questions[name] = (
                    f"Every row is taken as a voice call. If {examples} are media, make this column"
                    " the `medium`, and translate them in [values.medium]."
                )
        elif "direction" not in columns and _is_direction_column(name, distinct_values):
            questions[name] = (
                f"Every call is taken as inbound. If {examples} say otherwise, make this column the"
                " `direction`, and translate them in [values.direction]."
            )
    return questions


def _contains_word(pattern: str, values: list[str]) -> bool:
    words = (word for value in values for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", value))
    return bool(match_normalized(pattern, words))


def _is_medium_column(header: str, values: list[str]) -> bool:
    return bool(
        match_normalized(OTHER_MEDIA, values)
        or (match_normalized(_MEDIUM_HEADER, [header]) and "/" not in "".join(values))
        or match_normalized(f"is({OTHER_MEDIA})", [header])
        or (_contains_word(OTHER_MEDIA, values) and _contains_word("voice|phone|call", values))
    )


def _is_direction_column(header: str, values: list[str]) -> bool:
    codes = {value.lower() for value in values}
    return bool(
        match_normalized(f"{_DIRECTION_HEADER}|is(inbound|incoming)", [header])
        or {"i", "o"} <= codes
        or {"ib", "ob"} <= codes
        or (len(values) <= MAX_CATEGORY_COUNT and _contains_word("outbound|outgoing", values))
    )


def _check_agents(sample: Sample, columns: dict[str, str], answered: list[bool]) -> dict[str, str]:
    """Returns a question if a menu or voicemail may have taken some of the `answered` calls."""
    if "agent" not in columns:
        has_outcome = bool({"outcome", "answer"} & columns.keys())
        if has_outcome or not match_normalized("bill.*", [columns.get("talk", "")]):
            return {}
        return {
            columns["talk"]: "Every call with billed time is taken as answered. If a menu or a"
            " queue answers first, map an `outcome` or an `agent`."
        }
    agents = list(compress(sample[columns["agent"]], answered))
    if automated_agents := match_normalized(_AUTOMATED_AGENT, list_values(agents)):
        return {
            columns["agent"]: f"Calls with the agent {format_values(automated_agents)} are taken"
            " as answered. If that is no person, give `outcome` a selector for it."
        }
    if 0 < len(list_values(agents)) < len(set(agents)):
        return {
            columns["agent"]: "Some calls taken as answered have no agent. If a menu or voicemail"
            " answered them, give `outcome` a selector for an empty agent."
        }
    return {}


def _check_ids(sample: Sample, columns: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yields a question for each column in which different rows of one day share an id."""
    rows = set(zip(*sample.values(), strict=True))
    names, day_column = list(sample), columns.get("date") or columns.get("start")
    day_index = names.index(day_column) if day_column in names else None

    def get_day(row: tuple[str, ...]) -> str:
        text = "" if day_index is None else row[day_index]
        # An epoch time is not split into days.
        return "" if text[8:].isdecimal() else text.replace("T", " ").partition(" ")[0]

    for name in {*match_normalized(_CALL_ID_HEADER, names), columns.get("id", "")} & {*names}:
        index = names.index(name)
        counts = Counter((row[index], get_day(row)) for row in rows)
        shared_ids = list_values(key for (key, _), count in counts.items() if count > 1)
        # The first leg of a call may be named only by the legs that follow it.
        if name != columns.get("id") and "id" in columns:
            row_ids = sample[columns["id"]]
            links = (
                link for link, row_id in zip(sample[name], row_ids, strict=True) if link != row_id
            )
            if not all(map(str.isdecimal, row_ids)):
                shared_ids += list_values({*links} & {*row_ids})
        if shared_ids := [key for key in shared_ids if key != "0"]:
            yield name, f"Several rows have the id {shared_ids[0]!r}. {_LEGS}"
