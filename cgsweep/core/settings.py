"""Where a workspace keeps things, and the environment that keeps libraries quiet."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import quote

from cgsweep.core.errors import InputError


@dataclass(frozen=True)
class Settings:
    home: Path
    data_root: Path
    remote_tracking_uri: str | None = field(default=None, repr=False)
    database_url: str | None = field(default=None, repr=False)
    """None is SQLite in the workspace."""
    mirrored: bool = True
    """Whether sweeps write to MLflow as they run. `cgsweep sync` does so either way."""

    @classmethod
    def from_environment(cls, home: Path | str | None = None) -> Self:
        return cls(
            home=absolute(home or os.environ.get("CGSWEEP_HOME") or ".cgsweep"),
            data_root=absolute(os.environ.get("CGSWEEP_DATA") or "data"),
            remote_tracking_uri=os.environ.get("MLFLOW_TRACKING_URI") or None,
            database_url=os.environ.get("CGSWEEP_DATABASE_URL") or None,
            mirrored=os.environ.get("CGSWEEP_MLFLOW", "").lower() not in ("off", "0", "false"),
        )

    def environment(self) -> dict[str, str]:
        """The variables from which another process gets these settings."""
        return {
            "CGSWEEP_HOME": str(self.home),
            "CGSWEEP_DATA": str(self.data_root),
            "MLFLOW_TRACKING_URI": self.remote_tracking_uri or "",
            "CGSWEEP_DATABASE_URL": self.database_url or "",
            "CGSWEEP_MLFLOW": "on" if self.mirrored else "off",
        }

    def make_home(self) -> None:
        try:
            self.home.mkdir(parents=True, exist_ok=True)
            if not any(self.home.iterdir()):
                (self.home / ".gitignore").write_text("*\n")
        except OSError as error:
            raise InputError(
                f"Cannot make the workspace {self.home}: {error.strerror}. "
                "Set CGSWEEP_HOME to a folder that you can write to."
            ) from None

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
    def tracking_database(self) -> Path:
        return self.home / "mlflow.db"

    @property
    def tracking_artifacts(self) -> Path:
        return self.home / "mlartifacts"

    @property
    def tracking_uri(self) -> str:
        return self.remote_tracking_uri or f"sqlite:///{quote(str(self.tracking_database))}"

    def log(self, sweep_id: str) -> Path:
        return self.home / "logs" / sweep_id / "driver.log"

    def models(self, sweep_id: str) -> Path:
        return self.home / "models" / sweep_id

    def model(self, sweep_id: str, selection: int) -> Path:
        return self.models(sweep_id) / str(selection)


def absolute(path: Path | str, base: Path | None = None) -> Path:
    return Path(os.path.normpath((base or Path.cwd()) / os.path.expanduser(path)))  # noqa: PTH111


def silence_libraries() -> None:
    """Turn off reporting to outside services. The libraries read these when imported."""
    for name, value in {
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        # With the defaults, one call to a server that is down blocks for four minutes.
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
        "MLFLOW_LOGGING_LEVEL": "ERROR",
        "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "RAY_USAGE_STATS_ENABLED": "0",
    }.items():
        os.environ.setdefault(name, value)


def without_passwords(text: str) -> str:
    """For anything that is shown or stored and may hold a URL."""
    return re.sub(r"(://[^/\s:@]*):\S*@", r"\1:***@", text)
