"""Makes Ray's logical GPUs train on the CPU, and hold still or fail on a test's orders.

An order is a file in the folder `orders` beside the notes. It acts after step GATE_STEP of a
fine-tune: `gate-SEED` makes that seed's trials wait, and `fail-NODE-GPU` or `fail-SEED` has an
error to raise, or `hang`. With `broken-NODE`, that node has a GPU whose driver does not work.
"""

import os
import time
from pathlib import Path

GATE_STEP = 6


def changes(note):
    """Return a function for each module that must be changed."""
    orders = Path(os.environ["WITNESS_NOTES"]).with_name("orders")

    def pretend(devices):
        if "WITNESS_REAL_GPU" in os.environ:
            return
        devices.training_device = lambda gpu: devices.torch.device("cpu")
        devices.check_gpu = lambda index=0: "a pretend GPU"
        if (orders / f"broken-{os.environ['WITNESS_NAME']}").exists():
            devices._cards = lambda: [devices._Card("GPU")]

    def watch(trainer):
        fit = trainer.Trainer.fit

        def watched_fit(self, progress, report=lambda point: None, checkpoints=None, *others):
            def after_step(what, step, steps):
                progress(what, step, steps)
                trial = f"{self._seed}-{checkpoints.folder.name[:12]}"
                note("step", f"{_place()} {os.getpid()} {trial} {step}")
                while step == GATE_STEP and (orders / f"gate-{self._seed}").exists():
                    time.sleep(0.2)
                    progress(what, step, steps)
                for order in (orders / f"fail-{_place()}", orders / f"fail-{self._seed}"):
                    if step == GATE_STEP and order.exists():
                        time.sleep(600 * (order.read_text() == "hang"))
                        raise RuntimeError(order.read_text())

            watched = after_step if checkpoints and orders.exists() else progress
            return fit(self, watched, report, checkpoints, *others)

        trainer.Trainer.fit = watched_fit

    def hurry(dispatch):
        if orders.exists():
            dispatch.IDLE_SECONDS = 5

    return {
        "cgsweep.training.devices": pretend,
        "cgsweep.training.trainer": watch,
        "cgsweep.sweep.execution.dispatch": hurry,
    }


def _place():
    """Return NODE-GPU. The nodes that the autoscaler starts are numbered from 1."""
    import ray

    name = os.environ["WITNESS_NAME"]
    node = int(ray.get_runtime_context().get_node_id()[-5:]) if name == "head" else name
    return f"{node}-{next(iter(ray.get_gpu_ids()), 'cpu')}"
