"""A workspace's settings, and the environment variables that configure its libraries."""

import gc
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlsplit

from cgsweep.core.errors import InputError

LOCAL_MLFLOW_UI = "http://127.0.0.1:5000"
"""Where `cgsweep ui` serves by default."""


@dataclass(frozen=True)
class Settings:
    """Where a workspace keeps its files, and which servers it uses."""

    home: Path
    data_root: Path
    remote_tracking_uri: str | None = field(default=None, repr=False)
    database_url: str | None = field(default=None, repr=False)
    """None means SQLite in the workspace."""
    mirrored: bool = True
    """Whether sweeps write to MLflow as they run. `cgsweep sync` does so either way."""
    storage: str | None = None
    """A folder or S3 prefix that all nodes share. None keeps everything in the workspace."""
    ray_address: str | None = None
    """None means that each driver starts an embedded Ray."""
    autoscaling: bool = False
    """Whether the cluster adds nodes on demand, so that a request may wait for one."""
    thumbnails: bool = True
    """Whether sweeps may keep and show small copies of their inputs."""
    cluster_drivers: int = 8
    """How many sweeps or comparisons run on the cluster at once. The others queue."""

    @classmethod
    def from_environment(cls, home: Path | str | None = None) -> Self:
        """Read the settings from environment variables. `home` overrides CGSWEEP_HOME."""
        storage, address = os.environ.get("CGSWEEP_STORAGE"), os.environ.get("RAY_ADDRESS")
        if storage:
            storage = check_url(storage) if "://" in storage else str(absolute(storage))
        drivers = os.environ.get("CGSWEEP_MAX_DRIVERS") or str(cls.cluster_drivers)
        if not re.fullmatch(r"[1-9][0-9]{0,5}", drivers):
            raise InputError(f"CGSWEEP_MAX_DRIVERS must be 1 or more, not {drivers[:40]!r}.")
        return cls(
            cluster_drivers=int(drivers),
            home=absolute(home or os.environ.get("CGSWEEP_HOME") or ".cgsweep"),
            data_root=absolute(os.environ.get("CGSWEEP_DATA") or "data"),
            remote_tracking_uri=os.environ.get("MLFLOW_TRACKING_URI") or None,
            database_url=os.environ.get("CGSWEEP_DATABASE_URL") or None,
            mirrored=os.environ.get("CGSWEEP_MLFLOW", "").lower() not in ("off", "0", "false"),
            storage=storage or None,
            ray_address=None if address in ("", "local") else address,
            autoscaling=os.environ.get("CGSWEEP_AUTOSCALING", "").lower() in ("on", "1", "true"),
            thumbnails=os.environ.get("CGSWEEP_THUMBNAILS", "").lower() in ("", "on", "1", "true"),
        )

    def environment(self) -> dict[str, str]:
        """Return the environment variables that give another process these settings."""
        return {
            "CGSWEEP_HOME": str(self.home),
            "CGSWEEP_DATA": str(self.data_root),
            "MLFLOW_TRACKING_URI": self.remote_tracking_uri or "",
            "CGSWEEP_DATABASE_URL": self.database_url or "",
            "CGSWEEP_MLFLOW": "on" if self.mirrored else "off",
            "CGSWEEP_STORAGE": self.storage or "",
            "CGSWEEP_AUTOSCALING": "on" if self.autoscaling else "off",
            "CGSWEEP_THUMBNAILS": "on" if self.thumbnails else "off",
            "RAY_ADDRESS": self.ray_address or "",
        }

    @property
    def needs_shared_home(self) -> bool:
        """Whether `home` holds the database, the models or MLflow, so all nodes must mount it."""
        tracked = self.remote_tracking_uri or not self.mirrored
        return not (self.storage and self.database_url and tracked)

    def make_home(self) -> None:
        """Create the workspace's folder, and hide a new one from git."""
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

    @property
    def given_mlflow_url(self) -> str | None:
        """The address of a UI other than that of `cgsweep ui`, without any password."""
        if not is_http(given := os.environ.get("CGSWEEP_MLFLOW_URL") or self.tracking_uri):
            return None
        uri = urlsplit(given)
        return f"{uri.scheme}://{uri.netloc.rpartition('@')[2]}{uri.path.rstrip('/')}"

    @property
    def mlflow_url(self) -> str:
        """Where browsers reach MLflow's UI, without any password."""
        return self.given_mlflow_url or LOCAL_MLFLOW_UI

    def process_log(self, sweep_id: str) -> Path:
        """Return the file for a driver's output. The sweep's own log is in the database."""
        return self.home / "logs" / f"{sweep_id}.log"

    def models(self, sweep_id: str, uid: str) -> Path:
        """Return the folder of a sweep's models. The uid tells apart sweeps that reuse a name."""
        return self.home / "models" / f"{sweep_id}-{uid[:8]}"


def node_cache_bytes() -> float:
    """Return the size limit of a node's local copies of cache entries."""
    text = os.environ.get("CGSWEEP_NODE_CACHE_GB") or "100"
    try:
        return float(text) * 1e9
    except ValueError:
        raise InputError(f"CGSWEEP_NODE_CACHE_GB must be a number, not {text!r}.") from None


def absolute(path: Path | str, base: Path | None = None) -> Path:
    """Expand `~` and make a path absolute, without following links."""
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


def speed_up_imports() -> None:
    """Collect garbage less often. At the default threshold it takes a sixth of the import time."""
    gc.set_threshold(10_000)


def is_http(uri: str) -> bool:
    return uri.lower().startswith(("http://", "https://"))


def without_passwords(text: str) -> str:
    """Mask the passwords of any URLs in a text that will be shown or stored."""
    text = re.sub(r"([?&]\w*password=)[^&\s]+", r"\1***", text)
    return re.sub(r"(://[^/\s:@]*):\S*@", r"\1:***@", text)


def check_url(url: str) -> str:
    """Validate the URL in CGSWEEP_STORAGE, and return it without a trailing slash."""
    bucket = url.removeprefix("s3://").partition("/")[0]
    if not url.startswith("s3://") or not bucket or {"@", "?"} & set(url):
        raise InputError(
            "CGSWEEP_STORAGE must be a folder or s3://BUCKET/PREFIX. Credentials and the server "
            "go in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        )
    return url.rstrip("/")
