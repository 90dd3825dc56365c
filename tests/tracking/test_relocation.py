"""Checks the one module that runs SQL on MLflow's tables against MLflow's own schema."""

import mlflow.store.model_registry.dbmodels.models
import mlflow.store.tracking.dbmodels.models
import pytest
from mlflow.store.db.base_sql_model import Base

from cgsweep.tracking.relocation import PATH_COLUMNS


@pytest.mark.parametrize(("table", "column"), [*PATH_COLUMNS, ("experiments", "name")])
def test_mlflow_still_has_the_columns_that_relocation_uses(table, column):
    tables = Base.metadata.tables
    assert table in tables and column in tables[table].columns, (
        f"MLflow {mlflow.__version__} has no {table}.{column}. Update tracking/relocation.py."
    )
