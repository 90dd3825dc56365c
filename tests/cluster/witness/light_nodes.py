"""Ray's fake autoscaling provider, whose nodes leave out what only a dashboard reads.

A node that takes over 15 s to start is given up, which happens on busy cores.
"""

from ray._private import node, utils
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider

node.Node.start_log_monitor = lambda self: None
utils.get_dashboard_dependency_error = ImportError
Provider = FakeMultiNodeProvider
