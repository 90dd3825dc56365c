"""Gives a domain to the rows that have none, whose attribute code is -1."""

from dataclasses import replace

import numpy as np

from cgsweep.core.errors import InputError
from cgsweep.data.dataset import TEST, Attribute, Caveat, Dataset, Split
from cgsweep.data.mapping import fit_mapping
from cgsweep.data.source import Request, Rows
from cgsweep.data.splits.splitting import mark_unseen

UNLABELLED = "unlabelled"
"""The domain of the rows that neither the user nor a model has labelled."""


def has_no_domains(rows: Rows) -> bool:
    """Return whether no row has a domain label."""
    return not any(attribute.values for attribute in rows.attributes)


def as_one_domain(rows: Rows, request: Request) -> Rows:
    """Put rows that have no domain labels into one domain, of which nothing is held out."""
    if request.draw or any(entry.strip().casefold() != "none" for entry in request.holdout):
        raise InputError(
            f"{request.dataset} has no domain labels, so it has no cells to hold out. Leave out "
            "--holdout, or give some of its rows a domain."
        )
    codes = np.zeros((len(rows.labels), 1), np.int64)
    attribute = Attribute("domain", (UNLABELLED,))
    return replace(rows, attributes=(attribute,), attribute_codes=codes, cells={})


def cluster_domains(dataset: Dataset, request: Request, notes: list[str]) -> Dataset:
    """Divide the one domain of a split data set into clusters. Every row keeps its side."""
    if request.cluster_domains is None:
        notes.append(
            "No row has a domain label, so all count as one domain. A method that needs domains "
            "gets them by clustering the backbone's features."
        )
        return dataset
    used, codes = np.unique(request.cluster_domains(dataset), return_inverse=True)
    attribute = Attribute("domain", tuple(f"cluster {code + 1}" for code in range(len(used))))
    note = Caveat(
        f"The domains are model-labelled: no row has a domain label, so they are {len(used)} "
        "clusters of the backbone's features. Scores by cell or by domain refer to those clusters."
    )
    notes.append(note)
    dataset = replace(dataset, attributes=(attribute,), attribute_codes=codes[:, None])
    cells = dataset.grid.locate(dataset.labels, dataset.attribute_codes)
    return replace(dataset, splits=mark_unseen(dataset.splits, cells, dataset.grid))


def fill_domains(rows: Rows, request: Request) -> Rows:
    """Fill in the missing labels of each attribute, from the rows that have one."""
    missing = rows.attribute_codes < 0
    if not missing.any():
        return rows
    share = f"{missing.any(axis=1).sum():,} of the {len(missing):,} rows"
    if request.fill_domains is None:
        return _as_own_domain(rows, missing, share)
    tested = np.zeros(len(missing), bool) if rows.splits is None else np.isin(rows.splits, TEST)
    known = np.where(tested[:, None], -1, rows.attribute_codes)
    for attribute, column in zip(rows.attributes, known.T, strict=True):
        if column.max() < 0:
            raise InputError(
                f"No training or validation row has a value of {attribute.name!r}, so the missing "
                "ones cannot be filled in. Label some of those rows, or leave that column out."
            )
    splits = np.where(tested, Split.ID_TEST, Split.TRAIN)
    inputs, codes = fit_mapping(rows.inputs, ~tested)[0], rows.attribute_codes.copy()
    unsplit = Dataset(
        request.dataset, inputs, rows.classes, (), rows.labels, codes[:, :0], splits, rows.defaults
    )
    for column in np.flatnonzero(missing.any(axis=0)):
        gaps = missing[:, column]
        codes[gaps, column] = request.fill_domains(unsplit, known[:, column])[gaps]
    note = Caveat(
        f"The domains of {share} are model-labelled, by a classifier on the backbone's features. "
        "Its mistakes put rows in the wrong cell, so training may see part of a held-out cell."
    )
    return replace(rows, attribute_codes=codes, notes=(*rows.notes, note))


def _as_own_domain(rows: Rows, missing: np.ndarray, share: str) -> Rows:
    """Give the gaps a value of their own, for a check that loads no backbone."""
    attributes = tuple(
        Attribute(attribute.name, (*attribute.values, UNLABELLED)) if gaps.any() else attribute
        for attribute, gaps in zip(rows.attributes, missing.T, strict=True)
    )
    codes = np.where(missing, [len(each.values) for each in rows.attributes], rows.attribute_codes)
    note = (
        f"{share} have no domain, and are shown as {UNLABELLED!r}. A launch labels them from the "
        "backbone's features before it holds cells out, so its splits will differ."
    )
    filled = replace(rows, attributes=attributes, attribute_codes=codes)
    return replace(filled, cells=rows.cells or {}, notes=(*rows.notes, note))
