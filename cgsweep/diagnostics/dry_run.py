"""`--dry-run`: what a spec resolves to, what it will cost, and what that estimate rests on."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch

from cgsweep.core.records import Estimate, Preview
from cgsweep.core.spec import SweepSpec
from cgsweep.diagnostics.cost import pace as paces
from cgsweep.diagnostics.cost.pace import ASSUMED_CARD, PEAK_TERAFLOPS, Pace
from cgsweep.diagnostics.cost.work import RowWork
from cgsweep.diagnostics.cost.workload import STARTS, Seconds, Workload, adapt_of
from cgsweep.sweep.execution.resources import Node, this_machine
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.preflight import CheckedSpec, preflight
from cgsweep.system.formatting import duration, join_names, plural

_ASSUMED_CORES = 8
_COMMON_CARDS = ("H100", "A100", "L4", "T4")
Rates = Mapping[str, Mapping[str, float]]


def dry_run(spec: SweepSpec, loader: Loader) -> Preview:
    """Check a spec and estimate its cost. No trial runs."""
    return dry_runs([spec], loader)[0]


def dry_runs(specs: Iterable[SweepSpec], loader: Loader) -> list[Preview]:
    """The same for a comparison's sweeps. What they share counts once, so their costs add up."""
    estimator, previews = _Estimator(loader), []
    for spec in specs:
        checked = preflight(spec, loader)
        cost, first = estimator.estimate(spec, checked), checked.first_trial
        previews.append(Preview(spec=spec, plan=checked.plan, first_trial=first, estimate=cost))
    return previews


@dataclass
class _Estimator:
    loader: Loader
    _work: dict[str, RowWork] = field(default_factory=dict)
    _paid: set[str] = field(default_factory=set)

    def estimate(self, spec: SweepSpec, checked: CheckedSpec) -> Estimate:
        loader, resources, task = self.loader, checked.resources, checked.task
        remote = loader.settings.ray_address is not None and spec.executor == "ray"
        nodes = here = this_machine()
        if remote:  # The loader has both from the checks.
            nodes = loader.cluster(loader.dataset(spec, loader.data_root(spec), loader.base))
        counted = remote and bool(resources.gpus)
        device = torch.device("cuda" if resources.gpus and not remote else "cpu")
        threads = max(1, int(min(resources.cpus, here[0].cpus)))
        slots = resources.slots(nodes)
        with ExitStack() as restore:
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
            if task.features.key not in self._work:
                loader.progress("Measuring a few steps", 0, 0)
                self._work[task.features.key] = RowWork(task, device, counted)
            work = self._work[task.features.key]
            workload = Workload(spec, checked, work, self._paid)
            if counted:
                rates = paces.earlier_rates(loader.settings, spec.dataset, checked.plan)
                on_cards = _OnCards(workload, work, nodes, rates)
                seconds, name, basis = on_cards.seconds(), on_cards.name, [*on_cards.basis()]
                basis += on_cards.alternatives(slots)
            else:
                seconds = workload.seconds(Pace(), threads)
                name = "a GPU" if resources.gpus else plural(threads, "CPU core")
                basis = [_TIMED + (" The cluster's cores are taken to be as fast." * remote)]
        trials = workload.trials_in_budget(seconds, slots)
        total = workload.total(seconds, trials)
        return Estimate(
            seconds=total,
            trial_seconds=seconds.trial,
            bytes=workload.bytes(trials),
            device=name,
            # The pace is a whole card's, so a trial on a share of one takes that much longer.
            gpu_hours=total / 3600 if resources.gpus else None,
            trials=trials,
            basis=(*basis, *_describe_search(spec, workload, seconds, trials)),
        )


_TIMED = "A few steps were timed on this machine."


class _OnCards:
    """The cost on a cluster's GPUs, none of which a dry run may take from the running sweeps."""

    def __init__(self, workload: Workload, work: RowWork, nodes: Sequence[Node], rates: Rates):
        self._workload, self._work, self._rates = workload, work, rates
        self._found = paces.cards_of(nodes)
        self._assumed = next(iter(rates), ASSUMED_CARD)
        self._cards = Counter[str]()
        for card, count in (self._found or {"": 1}).items():
            self._cards[card or self._assumed] += count
        gpus = self._found.total()
        self._cores = sum(x.cpus for x in nodes if x.gpus) / gpus if gpus else _ASSUMED_CORES
        self.name = join_names(self._cards)

    def seconds(self) -> Seconds:
        return Seconds.on_mixed([(count, self._on(card)) for card, count in self._cards.items()])

    def basis(self) -> Iterator[str]:
        if not self._found or "" in self._found:
            cause = "Ray does not name the GPUs' model" if self._found else "No GPU worker is up"
            source = ", as in earlier trials" if self._rates else ""
            yield f"{cause}, so this assumes the {self._assumed}{source}."
        adapts = {adapt_of(stage) for stage in self._workload.finetunes}
        for card in self._cards:
            if adapts and adapts <= (rates := self._rates.get(card, {})).keys():
                speeds = join_names(f"{rates[adapt]:,.0f}" for adapt in sorted(adapts))
                yield f"Earlier fine-tunes on the {card} measured {speeds} rows a second."
                continue
            known = card if card in PEAK_TERAFLOPS else ASSUMED_CARD
            if card != known:
                yield f"The peak of the {card} is unknown, so the {known}'s stands in for it."
            yield (
                f"A row's pass through the encoder was counted at {self._work.scoring / 1e9:.3g} "
                f"GFLOP. The {known} is assumed to reach {paces.HALF_SHARE:.0%} of its published "
                f"{PEAK_TERAFLOPS[known][0]:,} TFLOPS in 16 bits, and {paces.FULL_SHARE:.0%} of "
                "its float32 peak. Neither has been measured."
            )

    def alternatives(self, slots: int) -> Iterator[str]:
        """Give the time on other cards, if the cluster's are not known."""
        if self._found and "" not in self._found:
            return
        totals = []
        for card in (card for card in _COMMON_CARDS if card not in self._cards):
            seconds = self._on(card)
            trials = self._workload.trials_in_budget(seconds, slots)
            totals.append(f"{duration(self._workload.total(seconds, trials))} on the {card}")
        yield f"All trials would take {join_names(totals)}."

    def _on(self, card: str) -> Seconds:
        return self._workload.seconds(Pace.of(card, self._rates.get(card, {})), self._cores or 1)


def _describe_search(
    spec: SweepSpec, workload: Workload, seconds: Seconds, trials: int
) -> Iterator[str]:
    if trials < spec.trials:
        yield (
            f"The budget allows about {trials:,} of the {spec.trials:,} trials. The features and "
            "the winner's repeats are outside it."
        )
    if (share := workload.trained_share(trials)) < 1:
        yield f"Successive halving is expected to leave {share:.0%} of the fine-tunes' steps."
    if workload.has_starts and spec.may_stop_early and trials > STARTS:
        least = duration(workload.total(seconds, STARTS))
        yield f"The search may stop after {STARTS} fine-tunes, and then takes {least} in all."
    yield "A trial is the mean of random settings. The cache is empty, and start-up is left out."
