"""The saved views of MLflow's table of runs: one of all sweeps, and one of each sweep's trials.

MLflow's UI keeps a view in a tag of the experiment. It nests runs only when they are sorted by
date, so the sweeps' view is a tree, and a sweep's ranked trials are a flat list.
"""

import json
from collections.abc import Sequence

from cgsweep.core.records import Plan, Sweep
from cgsweep.tracking.runs import OBJECTIVE, RANK_TAG, ROLE_TAG, STATE_TAG, SWEEP_TAG

SWEEPS_VIEW = "cgsweep"
"""The key of the view of all sweeps. The key of a sweep's own view is the sweep's uid."""
_NAME_COLUMN = "attributes.`Run Name`"


def view_tag(key: str) -> str:
    return f"mlflow.sharedViewState.{key}"


def view_link(experiment: str, key: str) -> str:
    return f"#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={key}"


def sweeps_view() -> str:
    """List the sweeps, newest first, each with its winner under it."""
    columns = [
        "attributes.`Models`",
        f"metrics.`{OBJECTIVE}`",
        *(f"params.`{name}`" for name in ("select", "method", "dataset")),
    ]
    wanted = f"tags.`{ROLE_TAG}` != 'trial' and tags.`{ROLE_TAG}` != 'auxiliary'"
    return _view("Sweeps", 0, wanted, "attributes.start_time", False, columns)


def trials_view(sweep: Sweep, uid: str, plan: Plan) -> str:
    """Rank one sweep's trials, with the parameters that it searched."""
    columns = [
        f"metrics.`{OBJECTIVE}`",
        *(f"params.`{name}`" for name in plan.space.searched),
        f"tags.`{STATE_TAG}`",
    ]
    wanted = f"tags.`{SWEEP_TAG}` = '{uid}'"
    wanted += f" and tags.`{ROLE_TAG}` != 'sweep' and tags.`{ROLE_TAG}` != 'auxiliary'"
    created = round(sweep.created_at.timestamp() * 1000)
    return _view(f"Trials of {sweep.id}", created, wanted, f"tags.`{RANK_TAG}`", True, columns)


def _view(
    name: str, created: int, wanted: str, order: str, ascending: bool, columns: Sequence[str]
) -> str:
    state = {
        "searchFilter": wanted,
        "orderByKey": order,
        "orderByAsc": ascending,
        "selectedColumns": columns,
        "columnOrder": [_NAME_COLUMN, *columns],
        "columnWidths": {_NAME_COLUMN: 270} | dict.fromkeys(columns, 150),
    }
    return json.dumps({"name": name, "createdAt": created, "state": json.dumps(state)})
