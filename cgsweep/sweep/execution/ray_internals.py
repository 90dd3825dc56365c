"""Every use of Ray's private API. tests/sweep/test_ray_internals.py fails when one changes."""

from functools import wraps
from inspect import unwrap
from typing import Any


def disable_api_server() -> None:
    """Keep an embedded Ray from starting its API server. Call it before `ray.init`.

    The server starts even without a dashboard, and queries three clouds' metadata addresses
    before it looks at RAY_USAGE_STATS_ENABLED. No setting prevents that.
    """
    from ray._private.node import Node

    if not hasattr(Node, "start_api_server"):
        raise RuntimeError("This version of Ray could query cloud metadata, so it is not started.")
    Node.start_api_server = lambda *_, **__: None


def disable_autoscaler() -> None:
    """Keep an embedded Ray from starting the autoscaler's process, since it has only one node."""
    from ray._private.node import Node

    Node.start_monitor = lambda *_, **__: None


def treat_memory_kills_as_deaths() -> None:
    """Have Tune report a worker that Ray killed for lack of memory. It would end the whole run."""
    from ray.air.execution._internal.actor_manager import RayActorManager
    from ray.exceptions import OutOfMemoryError, RayActorError

    original = unwrap(RayActorManager._actor_task_failed)

    @wraps(original)
    def on_failure(self: Any, tracked_actor_task: Any, exception: Exception) -> None:
        if isinstance(exception, OutOfMemoryError):
            exception = RayActorError(error_msg=str(exception))
        original(self, tracked_actor_task, exception)

    RayActorManager._actor_task_failed = on_failure


def has_launched_actor(tune_controller: Any) -> bool:
    """Return whether Tune has asked Ray for an actor, which then starts without Tune's help."""
    return bool(tune_controller._actor_manager.num_live_actors)


def adjust_idle_actor_limit(tune_controller: Any, request: Any, count: int) -> None:
    """Change by `count` how many idle actors Tune keeps of those that have these resources.

    Tune keeps one for ever, which holds its node up. It would end the others between phases, and
    each takes 5 s to start again.
    """
    tune_controller._actor_cache._may_keep_one = False
    tune_controller._actor_cache.increase_max(request, count)
