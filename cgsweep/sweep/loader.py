"""Loads a spec's data set and backbone."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cgsweep.cache.repair import repairing
from cgsweep.core.errors import InputError
from cgsweep.core.records import Plan
from cgsweep.core.settings import Settings, absolute
from cgsweep.core.spec import SweepSpec
from cgsweep.data.dataset import Dataset
from cgsweep.data.inputs import ImageFiles, Inputs
from cgsweep.data.loading import each_domain_holdout, each_holdout, load_dataset
from cgsweep.data.source import DATA_REVISION, Request
from cgsweep.sweep.execution.resources import Node
from cgsweep.sweep.launching.heavy_work import HeavyWork
from cgsweep.system.digests import digest_json
from cgsweep.system.plugins import using_plugins
from cgsweep.system.progress import Progress, silent

if TYPE_CHECKING:
    from cgsweep.backbones.architecture import Backbone
    from cgsweep.backbones.index import IndexEntry
    from cgsweep.stages.features import Features
    from cgsweep.stages.stage import BuildContext

_DEFAULT_BACKBONES = {"image": "clip", "text": "bert", "vector": "none"}
_ZERO_SHOT_MODEL = "clip"
"""Zero-shot holdouts and domains come from this one model, so that backbones share a split."""
_METHODS_WITHOUT_DOMAINS = frozenset({"zero-shot", "lp", "ft", "lp-ft", "erm", "jtt", "mixup"})


class Loader:
    """Loads data and backbones, and keeps the last data set for the sweeps of a comparison.

    It imports torch only once a model is needed, so that a fault in the data is reported at once.
    """

    def __init__(self, settings: Settings, progress: Progress = silent, base: Path | None = None):
        self.settings, self.progress, self._base = settings, progress, base
        self.heavy_work, self._may_use_gpu = HeavyWork(), True
        self._dataset: tuple[str, str, Dataset] | None = None
        self._backbones: dict[str, Backbone] = {}
        self._unindexed: list[tuple[IndexEntry, Backbone]] = []
        self._clusters: dict[tuple[Path, ...], list[Node]] = {}

    @property
    def base(self) -> Path:
        """The folder at which a spec's relative paths start."""
        return self._base or Path.cwd()

    def cluster(self, dataset: Dataset | None) -> list[Node]:
        """Check that the cluster's nodes can run a sweep on this data, and return them."""
        from cgsweep.sweep.environment import check_cluster

        inputs = dataset.inputs if dataset else None
        # Inputs of other kinds reach the workers through Ray.
        paths: tuple[Path, ...] = ()
        if isinstance(inputs, ImageFiles):
            paths = (inputs.root / inputs.paths[0], inputs.root / inputs.paths[-1])
        if paths not in self._clusters:
            self.progress("Checking the cluster's nodes", 0, 0)
            self._clusters[paths] = check_cluster(
                self.settings, paths, self.heavy_work.inspect_cluster
            )
        return self._clusters[paths]

    def data_root(self, spec: SweepSpec) -> Path:
        return absolute(spec.data_root, self.base) if spec.data_root else self.settings.data_root

    def request(self, spec: SweepSpec, data_root: Path, base: Path) -> Request:
        return Request(
            spec.dataset,
            data_root,
            self.settings.file_index,
            base,
            spec.holdout,
            spec.data,
            spec.skip_unreadable,
            self.zero_shot,
            self._on_reading,
            spec.holdout_draw,
            keep_sparse_grid=_keeps_sparse_grid(spec),
        )

    def scenarios(self, spec: SweepSpec, methods: Sequence[str] = ()) -> dict[str, tuple[str, ...]]:
        """Return each scenario's name and the holdout that all of `methods` share in it.

        `each` gives one scenario a cell, and `each-domain` one a domain.
        """
        request = self._with_labellers(self.request(spec, self.data_root(spec), self.base), spec)
        if spec.holdout in (("each",), ("each-domain",)):
            self.heavy_work.before_reading(request)
        if spec.holdout == ("each",):
            return {cell: (cell,) for cell in each_holdout(request)}
        if spec.holdout == ("each-domain",):
            return {name: (holdout,) for name, holdout in each_domain_holdout(request).items()}
        if not spec.holdout and "auto" in methods:
            return {"": ("default",)}
        specs = [spec.but(method=method) for method in methods]
        if len(set(map(_needs_domains, specs))) > 1 and spec.holdout in ((), ("none",)):
            # All methods must be scored on the same clusters.
            dataset = self.dataset(max(specs, key=_needs_domains), self.data_root(spec), self.base)
            if dataset.missing_domains == "all":
                return {"": ("default",)}
        return {"": spec.holdout}

    def dataset(
        self, spec: SweepSpec, data_root: Path, base: Path, plan: Plan | None = None
    ) -> Dataset:
        """Load a spec's data. With a plan, load it by that sweep's rules and with its backbone."""
        revision = plan.data_revision if plan else DATA_REVISION
        wanted = [spec.dataset, spec.holdout, spec.holdout_draw, spec.data, spec.skip_unreadable]
        key = digest_json([wanted, str(data_root), str(base), revision, _keeps_sparse_grid(spec)])
        # These matter only where a model labels the domains.
        model = [spec.backbone, spec.weights, spec.image_size, spec.recipe, _needs_domains(spec)]
        if self._dataset is not None and self._dataset[0] == key:
            _, last_model, dataset = self._dataset
            if last_model == digest_json(model) or dataset.missing_domains == "none":
                return dataset
        request = replace(self.request(spec, data_root, base), revision=revision)
        self.heavy_work.before_reading(request)
        dataset = repairing(lambda: load_dataset(self._with_labellers(request, spec, plan)))
        self._dataset = key, digest_json(model), dataset
        return dataset

    def same_dataset(self, spec: SweepSpec, plan: Plan) -> Dataset:
        """Load the data that the sweep began on, from its old place or moved with the workspace."""
        home = self.settings.home
        places = [(Path(plan.data_root), Path(plan.base))]
        if str(home) != plan.home:
            root, base = (absolute(os.path.relpath(path, plan.home), home) for path in places[0])
            places += [(root, base), (self.settings.data_root, Path.cwd())]
        reasons = []
        for data_root, base in places:
            try:
                with using_plugins(plan.plugins):
                    dataset = self.dataset(spec, data_root, base, plan)
            except InputError as error:
                reasons.append(str(error))
                continue
            if dataset.fingerprint == plan.fingerprint:
                return dataset
            reasons.append(
                f"{spec.dataset} has changed since the sweep began, so new trials could not be "
                "compared with earlier ones. Restore the data and resume, or launch a new sweep."
            )
        raise InputError(reasons[0])

    def check_backbone_names(self, spec: SweepSpec) -> None:
        """Raise InputError if a backbone's name or file is wrong, without loading it."""
        from cgsweep.backbones.resolve import full_name

        for name in filter(None, spec.backbones):
            full_name(name, self.base)
        if spec.weights and not os.path.isfile(file := absolute(spec.weights, self.base)):  # noqa: PTH113
            raise InputError(f"There is no file of weights at {file}. Check --weights.")

    def backbone(self, spec: SweepSpec, dataset: Dataset) -> "Backbone":
        from cgsweep.backbones.index import IndexEntry
        from cgsweep.backbones.resolve import full_name, resolve

        defaults, inputs, base = dataset.defaults, dataset.inputs, self.base
        usual = full_name(defaults.backbone or _DEFAULT_BACKBONES[inputs.modality], base)
        name = full_name(spec.backbone, base) if spec.backbone else usual
        if spec.image_size and inputs.modality != "image":
            raise InputError(f"{spec.dataset} holds no images. Leave out --image-size.")
        size = spec.image_size or (defaults.image_size if name == usual else None)
        resize = defaults.paper_resize if spec.recipe == "paper" else 1.0
        weights = absolute(spec.weights, base) if spec.weights else None
        key = digest_json([name, str(weights), size, resize, defaults.max_tokens, inputs.digest])
        if key not in self._backbones:
            entry = IndexEntry(self.settings.file_index, key, name, weights)
            if (found := entry.read()) is None:
                if inputs.modality != "vector":
                    self.heavy_work.before_loading_weights()
                self.progress(f"Loading {name.removesuffix(':')}", 0, 0)
                found, _ = resolve(name, size, inputs.read(0), resize, defaults.max_tokens, weights)
                self._unindexed.append((entry, found))
            self._backbones[key] = found
        return self._backbones[key]

    def index_backbones(self) -> None:
        """Spare later launches the loading. A dry run or a refused launch must write nothing."""
        while self._unindexed:
            entry, backbone = self._unindexed.pop()
            entry.write(backbone)

    def zero_shot(self, inputs: Inputs, prompts: Sequence[Sequence[str]]) -> np.ndarray:
        from cgsweep.backbones.resolve import full_name, resolve
        from cgsweep.stages.domains import nearest_prompts
        from cgsweep.stages.features import PromptEmbeddings

        self.heavy_work.before_labelling(inputs)
        self.progress("Loading CLIP", 0, 0)
        try:
            backbone, _ = resolve(full_name(_ZERO_SHOT_MODEL, Path.cwd()), None, inputs.read(0))
        except InputError as error:
            raise InputError(
                f"This split is made with zero-shot CLIP, whatever the backbone. {error}"
            ) from error
        return nearest_prompts(
            self._context(),
            self._features(inputs, backbone),
            PromptEmbeddings(backbone=backbone, prompts=tuple(map(tuple, prompts))),
            np.arange(len(inputs)),
        )

    def _on_reading(self, what: str, done: int, total: int) -> None:
        self.heavy_work.on_files(max(done, total))
        self.progress(what, done, total)

    def _features(self, inputs: Inputs, backbone: "Backbone") -> "Features":
        from cgsweep.cache.shared import open_cache
        from cgsweep.stages.features import Features, Pretrained

        self.settings.make_home()
        features = Features(inputs=inputs, pretrained=Pretrained(backbone=backbone))
        self.heavy_work.extract(features, open_cache(self.settings))
        return features

    def _with_labellers(
        self, request: Request, spec: SweepSpec, plan: Plan | None = None
    ) -> Request:
        """Let the request infer missing domains from the features of the sweep's backbone."""

        def features(dataset: Dataset) -> "Features":
            from cgsweep.backbones.architecture import Backbone

            self.heavy_work.before_labelling(dataset.inputs)
            chosen = (
                Backbone.model_validate(plan.backbone) if plan else self.backbone(spec, dataset)
            )
            return self._features(dataset.inputs, chosen)

        def fill(dataset: Dataset, known: np.ndarray) -> np.ndarray:
            found = features(dataset)  # It may be left to the driver, so the slow import is later.
            from cgsweep.stages.inferred_domains import FilledDomains

            return FilledDomains.of(found, known).load(self._context())

        def cluster(dataset: Dataset) -> np.ndarray:
            found = features(dataset)
            from cgsweep.stages.inferred_domains import ClusteredDomains

            return ClusteredDomains.of(found, dataset).load(self._context())

        wanted, self._may_use_gpu = _needs_domains(spec), spec.gpus_per_trial != 0
        return replace(request, fill_domains=fill, cluster_domains=cluster if wanted else None)

    def _context(self) -> "BuildContext":
        import torch

        from cgsweep.cache.shared import open_cache
        from cgsweep.stages.stage import BuildContext
        from cgsweep.training.devices import training_device

        wanted = self._may_use_gpu and self.heavy_work.extracts_here
        device = training_device(wanted and torch.cuda.device_count() > 0)
        self.settings.make_home()
        cache = open_cache(self.settings)
        return BuildContext(cache, device, torch.get_num_threads(), self.progress)


def _needs_domains(spec: SweepSpec) -> bool:
    """Return whether the sweep uses domains. The holdout `default` treats all methods alike."""
    return (
        spec.method not in _METHODS_WITHOUT_DOMAINS
        or "sampling" in {*spec.set, *spec.space}
        or bool(spec.folds)
        or spec.holdout == ("default",)
    )


def _keeps_sparse_grid(spec: SweepSpec) -> bool:
    """Return whether the sweep aims at the best model, which holding out more cells would harm."""
    return spec.method == "auto" and not spec.holdout
