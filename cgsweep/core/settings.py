"""Where a workspace keeps things, and the environment that keeps libraries quiet."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote


@dataclass(frozen=True)
class Settings:
    home: Path
    data_root: Path
    remote_tracking_uri: str | None = None

    @classmethod
    def from_environment(cls, home: Path | str | None = None) -> Self:
        return cls(
            home=absolute(home or os.environ.get("CGSWEEP_HOME") or ".cgsweep"),
            data_root=absolute(os.environ.get("CGSWEEP_DATA") or "data"),
            remote_tracking_uri=os.environ.get("MLFLOW_TRACKING_URI") or None,
        )

    @property
    def database(self) -> Path:
        return self.home / "cgsweep.db"

    @property
    def cache(self) -> Path:
        return self.home / "cache"

    @property
    def file_index(self) -> Path:
        return self.home / "index"

    @property
    def tracking_uri(self) -> str:
        return self.remote_tracking_uri or f"sqlite:///{quote(str(self.home / 'mlflow.db'))}"

    def log(self, sweep_id: str) -> Path:
        return self.home / "logs" / sweep_id / "driver.log"

    def models(self, sweep_id: str) -> Path:
        return self.home / "models" / sweep_id


def absolute(path: Path | str, base: Path | None = None) -> Path:
    return Path(os.path.normpath((base or Path.cwd()) / os.path.expanduser(path)))  # noqa: PTH111


def silence_libraries() -> None:
    """Turn off reporting to outside services. The libraries read these when imported."""
    for name, value in {
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "RAY_USAGE_STATS_ENABLED": "0",
    }.items():
        os.environ.setdefault(name, value)
