"""Checks, without starting Ray, the private parts that execution/ray_internals.py relies on."""

import inspect
from types import SimpleNamespace

from cgsweep.sweep.execution import ray_internals

CHANGED = "Ray has changed a private part that cgsweep/sweep/execution/ray_internals.py uses."


def test_ray_still_starts_its_api_server_through_the_method_that_we_replace(monkeypatch):
    from ray._private import node

    source = inspect.getsource(node)
    original = inspect.getsource(node.Node.start_api_server)
    assert "self.start_api_server(" in inspect.getsource(node.Node.start_head_processes), CHANGED
    call = "services.start_api_server("
    assert source.count(call) == original.count(call) == 1, CHANGED

    monkeypatch.setattr(node.Node, "start_api_server", node.Node.start_api_server)
    ray_internals.disable_api_server()
    assert node.Node.start_api_server(None, include_dashboard=False) is None


def test_ray_still_starts_its_autoscaler_through_the_method_that_we_replace():
    from ray._private.node import Node

    assert "self.start_monitor(" in inspect.getsource(Node.start_head_processes), CHANGED


def test_tune_still_counts_its_actors_where_we_look():
    from ray.tune.execution import tune_controller

    made = "self._actor_manager = RayActorManager("
    assert made in inspect.getsource(tune_controller.TuneController.__init__), CHANGED
    manager = tune_controller.RayActorManager(resource_manager=None)
    assert not ray_internals.has_launched_actor(SimpleNamespace(_actor_manager=manager)), CHANGED


def test_tune_still_keeps_idle_actors_in_the_cache_that_we_enlarge():
    from ray.tune.execution import tune_controller

    made = "self._actor_cache = _ObjectCache("
    assert made in inspect.getsource(tune_controller.TuneController.__init__), CHANGED
    cache = tune_controller._ObjectCache(may_keep_one=True)
    controller = SimpleNamespace(_actor_cache=cache)
    ray_internals.adjust_idle_actor_limit(controller, 0, 3)
    assert [cache.cache_object(0, actor) for actor in "abcd"] == [True] * 3 + [False], CHANGED
    ray_internals.adjust_idle_actor_limit(controller, 0, -3)
    assert list(cache.flush_cached_objects()) == list("abc"), CHANGED
    assert not cache.cache_object(0, "e"), CHANGED


def test_a_worker_killed_for_memory_is_reported_as_dead(monkeypatch):
    from ray.air.execution._internal.actor_manager import RayActorManager
    from ray.exceptions import OutOfMemoryError

    reported = []
    actor = SimpleNamespace(actor_id=1, _on_error=lambda _, error: reported.append(str(error)))
    task = SimpleNamespace(_tracked_actor=actor, _on_error=None)
    manager = RayActorManager(resource_manager=None)
    monkeypatch.setattr(manager, "_cleanup_actor", lambda tracked_actor: None)
    ray_internals.treat_memory_kills_as_deaths()
    manager._actor_task_failed(tracked_actor_task=task, exception=OutOfMemoryError("It was full."))
    assert reported == ["It was full."], CHANGED
