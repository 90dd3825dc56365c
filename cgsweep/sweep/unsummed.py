"""Guards a sweep against cache entries of the first release, which have no checksums."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cgsweep.cache.cache import Cache
from cgsweep.cache.checksums import file_checksum
from cgsweep.stages.features import Features, Pretrained
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.sweep.run import SweepRun
from cgsweep.training.reading import Reader

RANDOM_ROWS, EXTREME_ROWS = 32, 4
MAX_FEATURE_ERROR = 0.1
"""How far a row's features may lie from those of the encoder, as a share of their length."""


class FeatureCheck(Stage):
    """Encodes some rows again. Zeros and garbage have extreme lengths, so those rows are taken."""

    features: Features

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        inputs, stream = self.features.inputs, self.features.stream(context)
        lengths = torch.cat([batch.norm(dim=1) for batch in stream(np.arange(len(inputs)))])
        order = lengths.argsort().cpu().numpy()
        random = np.random.default_rng(0).choice(order, RANDOM_ROWS)
        rows = np.unique([*order[:EXTREME_ROWS], *order[-EXTREME_ROWS:], *random])
        encoder = self.features.pretrained.load(context)
        again = torch.cat(list(Reader(inputs, encoder, context.device).features(rows)))
        errors = (torch.cat(list(stream(rows))) - again).norm(dim=1)
        return {"matches": bool((errors <= MAX_FEATURE_ERROR * again.norm(dim=1)).all())}


def check_unsummed_features(run: SweepRun) -> None:
    """Discard features that the encoder does not give, and all that was trained on them."""
    for backbone in run.task.backbones:
        features = Features(inputs=run.task.inputs, pretrained=Pretrained(backbone=backbone))
        if not is_unsummed(run.cache, features):
            continue
        entry = run.entry(features)
        # The group remembers the check for as long as the bytes stay the same.
        checksums = (file_checksum(entry.folder / name) for name in entry.files)
        passed = f"checked-{entry.key}-{'-'.join(map(str, checksums))}"
        if any(run.cache.group(passed)):
            continue
        check = FeatureCheck(features=features)
        run.cache.remove(check.key)
        run.build_or_fail([check], "Checking cached features")
        matches = run.result(check)["matches"]
        run.cache.remove(check.key)
        if matches:
            run.cache.add_to_group(passed, entry.key)
        else:
            if is_unsummed(run.cache, features.pretrained):  # The fault may be the encoder's.
                run.cache.remove(features.pretrained.key)
            discard_with_descendants(run.cache, [features])


def is_unsummed(cache: Cache, stage: Stage) -> bool:
    entry = cache.find(stage.key)
    return entry is not None and entry.checksums is None


def discard_with_descendants(cache: Cache, stages: Iterable[Stage]) -> None:
    """Discard damaged entries, and those that were built from them before anyone knew."""
    children = defaultdict(list)
    for entry in cache.entries():
        for text in json.dumps(entry.fields).split('"'):
            children[text].append(entry.key)
    keys = []
    for stage in stages:
        cache.damaged[stage.key] = stage.key_name
        keys.append(stage.key)
    for key in keys:
        keys += children.pop(key, [])
    # Children go first, so that a crash leaves the damage to be found again.
    for key in dict.fromkeys(reversed(keys)):
        cache.remove(key)
