"""Assigns each IDB the id namespace of its Configuration Server."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from infomart_assets.extract.idb.configuration_matching import (
    Match,
    Relation,
    compare_idbs,
    has_colliding_ids,
    is_duplicate,
    score_affinity,
)
from infomart_assets.extract.idb.idb_samples import IdbSample, StoredSample
from infomart_assets.extract.idb.retraction import move_site
from infomart_assets.model.core.idb_namespace import DBID_COLUMNS, DBID_LIMIT, DBID_STEP, Namespace
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import (
    Site,
    get_namespace,
    is_namespace_confirmed,
    list_sites,
    set_namespace,
)
from resources.errors import MartError
from resources.state import StateKey
from resources.transaction import Transaction

OPTIONS_HINT = "--same-configuration-as NAME or --separate-configuration"
_CHECKED_STATE = StateKey[str | None]("namespaces-checked", None)
_RECHECK_SECONDS = 3600


class SampledSite(NamedTuple):
    site: Site
    namespace: Namespace
    sample: IdbSample


class Assignment(NamedTuple):
    namespace: Namespace
    is_confirmed: bool
    """False while the IDB holds too little to decide. Cycles then repeat the comparison."""


def choose_namespace(
    name: str, sample: IdbSample, others: Sequence[SampledSite], hint: str = OPTIONS_HINT
) -> Assignment:
    """Raises MartError, with `hint` as the remedy, if the samples are ambiguous."""
    matches = [(compare_idbs(sample, other.sample), other) for other in others]
    best_matches: dict[Namespace, tuple[Match, SampledSite]] = {
        other.namespace: (match, other)
        for match, other in sorted(matches, key=lambda pair: pair[0].relation)
    }
    candidates = [pair for pair in best_matches.values() if pair[0].relation != Relation.SEPARATE]
    if not candidates:
        return Assignment(allocate_namespace(name, sample, others), sample.has_configuration)
    shared = [pair for pair in candidates if pair[0].relation == Relation.SHARED]
    ambiguous = [pair for pair in candidates if pair[0].relation == Relation.AMBIGUOUS]
    if ambiguous and not shared:
        match, other = ambiguous[0]
        raise MartError(
            f"Cannot tell whether source {name} shares a Configuration Server with"
            f" {other.site.name}: {match.reason}, which may be a rename. Use {hint}."
        )
    if len(shared) > 1 and not sample.has_configuration:
        closest_namespaces = _find_closest_namespaces(sample, others)
        shared = [pair for pair in shared if pair[1].namespace in closest_namespaces]
    candidates = shared or candidates
    if len(candidates) > 1 and (shared or not sample.has_configuration):
        names = " and ".join(other.site.name for _, other in candidates)
        raise MartError(
            f"Cannot tell which Configuration Server source {name} belongs to: it fits the"
            f" separate configurations of {names}. Use {hint}."
        )
    match, other = candidates[0]
    check_not_duplicate(name, sample, other.namespace, others)
    is_confirmed = match.relation == Relation.SHARED and all(
        compared.has_configuration and compared.last_calls.height
        for compared in (sample, other.sample)
    )
    return Assignment(other.namespace, is_confirmed)


def _find_closest_namespaces(sample: IdbSample, others: Sequence[SampledSite]) -> set[Namespace]:
    """Of the namespaces that an IDB without configuration fits, returns those of most affinity."""
    relations = [(compare_idbs(sample, other.sample).relation, other) for other in others]
    excluded = {other.namespace for relation, other in relations if relation > Relation.SHARED}
    scores = [
        (score_affinity(sample, other.sample), other.namespace)
        for relation, other in relations
        if relation == Relation.SHARED and other.namespace not in excluded
    ]
    best_score = max(scores)[0] if scores else None
    return {namespace for score, namespace in scores if score == best_score}


def allocate_namespace(name: str, sample: IdbSample, others: Sequence[SampledSite]) -> Namespace:
    """Returns the lowest namespace whose DBID range overlaps none of `others`."""
    used_ranges = [
        (other.namespace.dbid_offset, other.namespace.dbid_offset + other.sample.max_dbid)
        for other in others
    ]
    for offset in range(0, max(DBID_LIMIT - sample.max_dbid, 1), DBID_STEP):
        if all(last < offset or first > offset + sample.max_dbid for first, last in used_ranges):
            has_collision = any(has_colliding_ids(sample, other.sample) for other in others)
            return Namespace(offset, f"{offset // DBID_STEP}~" if has_collision else "")
    raise MartError(
        f"Source {name} has a separate configuration with DBIDs up to {sample.max_dbid:,}, and no"
        f" range of that size is free below {DBID_LIMIT:,}. Use another mart for it."
    )


def check_not_duplicate(
    name: str, sample: IdbSample, namespace: Namespace, others: Sequence[SampledSite]
) -> None:
    for other in others:
        if other.namespace == namespace and is_duplicate(sample, other.sample):
            raise MartError(
                f"Source {name} records the same calls as {other.site.name}, so they would count"
                " twice. Keep one of the two (`infomart source set-url` changes its address,"
                " `infomart source remove` removes one), or add both with the same --ha-set."
            )


def assign_namespace(
    job: JobRun, site: Site, assignment: Assignment, transaction: Transaction
) -> None:
    """Records `assignment`, and moves the site's stored rows if its namespace changes."""
    if (old_namespace := get_namespace(transaction, site.key)) != assignment.namespace:
        move_site(job, transaction, site, old_namespace, assignment.namespace)
    for member in site.members:
        set_namespace(transaction, member.key, *assignment)


def confirm_namespaces(job: JobRun) -> None:
    """Compares the stored rows of the IDBs whose namespace is unconfirmed with the others'."""
    sites = list_sites(job.mart)
    if len(sites) < 2 or all(is_namespace_confirmed(job.mart.control, site.key) for site in sites):
        return
    snapshot = job.mart.lake.take_snapshot()
    evidence = (
        [file.path for table in DBID_COLUMNS for file in snapshot.list_files(table)],
        [
            (member.key, (member.latest_data_ts or 0) // _RECHECK_SECONDS)
            for site in sites
            for member in site.members
        ],
    )
    digest = hashlib.sha256(repr(evidence).encode()).hexdigest()
    if digest == job.mart.control.get_state(_CHECKED_STATE):
        return
    # Samples hold the source's ids as of `snapshot`, so they stay valid when a site moves.
    samples = {
        site: StoredSample(snapshot, site, get_namespace(job.mart.control, site.key))
        for site in sites
    }
    unconfirmed = [site for site in sites if not is_namespace_confirmed(job.mart.control, site.key)]
    unconfirmed.sort(key=lambda site: not samples[site].has_configuration)
    errors = []
    for index, site in enumerate(unconfirmed):
        try:
            assignment = _reassess_site(job, site, samples, unconfirmed[index:])
        except MartError as error:
            errors.append(str(error))
        else:
            job.transact(partial(assign_namespace, job, site, assignment))
    if errors:
        raise MartError(" ".join(errors))
    job.transact(lambda transaction: transaction.set_state(_CHECKED_STATE, digest))


def _reassess_site(
    job: JobRun, site: Site, samples: Mapping[Site, IdbSample], unassessed: Sequence[Site]
) -> Assignment:
    """A site keeps its namespace unless it conflicts with an assessed site in that namespace.

    A site without configuration also moves to one that it fits better, which may be added later.
    """
    sample, namespace = samples[site], get_namespace(job.mart.control, site.key)
    others = [
        SampledSite(other, other_namespace, other_sample)
        for other, other_sample in samples.items()
        for other_namespace in [get_namespace(job.mart.control, other.key)]
        if other != site and (other not in unassessed or other_namespace != namespace)
    ]
    hint = f"`infomart source set-configuration {site.members[0].name}` with {OPTIONS_HINT}"
    peers = [other for other in others if other.namespace == namespace]
    if not sample.has_configuration and len(peers) < len(others):
        closest_namespaces = _find_closest_namespaces(sample, others)
        if closest_namespaces and namespace not in closest_namespaces:
            return choose_namespace(site.name, sample, others, hint)
    if not peers:
        return Assignment(namespace, sample.has_configuration)
    assignment = choose_namespace(site.name, sample, peers, hint)
    if assignment.namespace == namespace:
        return assignment
    return choose_namespace(site.name, sample, others, hint)
