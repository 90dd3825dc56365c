"""Format 1."""

import uuid
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _create(name: str, key: dict[str, Any], required: Any, optional: Any = None) -> sa.Table:
    columns: list[Any] = [sa.Column(each, kind, primary_key=True) for each, kind in key.items()]
    columns += [sa.Column(each, kind, nullable=False) for each, kind in required.items()]
    columns += [sa.Column(each, kind) for each, kind in (optional or {}).items()]
    if "sweep" in key | required:
        columns.append(sa.ForeignKeyConstraint(["sweep"], ["sweeps.id"], ondelete="CASCADE"))
    return op.create_table(name, *columns)


def upgrade() -> None:
    text, whole, real, json, flag = sa.Text, sa.Integer, sa.Double, sa.JSON, sa.Boolean
    op.bulk_insert(_create("workspace", {"uid": text}, {}), [{"uid": uuid.uuid4().hex}])
    _create(
        "drivers",
        {"token": text},
        {"host": text, "pid": whole, "born": real, "expires_at": real, "embedded": flag},
    )
    _create(
        "sweeps",
        {"id": text},
        {"uid": text, "spec": json, "plan": json, "objective": text, "notes": json, "state": text}
        | {"trials_total": whole, "trials_done": whole, "created_at": real, "queued_at": real},
        {"error": text, "driver": text, "stop": text, "activity": json, "best_value": real}
        | {"model_name": text, "finished_at": real},
    )
    _create(
        "trials",
        {"sweep": text, "number": whole},
        {"phase": text, "state": text, "seed": whole, "params": json, "metrics": json}
        | {"seconds": real, "cached": flag, "progress": real, "started_at": real},
        {"error": text, "confirms": whole, "model_key": text, "finished_at": real}
        | {"probe_score": real},
    )
    _create(
        "points",
        {"sweep": text, "trial": whole, "step": whole},
        {"fraction": real, "metrics": json, "at": real},
        {"rung": whole},
    )
    _create(
        "selections",
        {"sweep": text, "number": whole},
        {"trial": whole, "searched": whole, "model": json, "blends": json, "created_at": real},
    )
    _create(
        "looks",
        {"sweep": text, "selection": whole, "trial": whole},
        {"metrics": json, "predictions": sa.LargeBinary, "at": real},
    )
    _create("log_lines", {"number": whole}, {"sweep": text, "text": text})
    op.create_index("ix_log_lines_sweep", "log_lines", ["sweep"])
    _create("attachments", {"sweep": text, "name": text}, {"arrays": sa.LargeBinary})
    _create(
        "comparisons", {"id": text}, {"members": json, "created_at": real}, {"paper_table": text}
    )
    _create("submissions", {"key": text}, {"digest": text, "name": text, "created_at": real})
    _create("relaunches", {"sweep": text}, {"attempts": whole, "trials_done": whole})
