"""MLflow's server for `cgsweep ui`, with a first page that opens on the sweeps."""

import json
from pathlib import Path
from typing import Any

from mlflow.server import app as flask_app
from mlflow.server.handlers import initialize_backend_stores

from cgsweep.core.settings import Settings
from cgsweep.tracking.client import connect
from cgsweep.tracking.views import SWEEPS_VIEW, view_link, view_tag

# What MLflow's UI remembers in the browser. Without these it starts on its pages for language
# models, and covers the page with an assistant and an advertisement.
_PREFERENCES = {
    "mlflow.workflowType_v1": '"machine_learning"',
    "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": "true",
    "_mlflow_model_registry_promo_modal_dismissed_v1": "true",
}
# In a narrow window the table of runs is out of sight, but the registry can be used.
_SCRIPT = """<script>
for (const [key, value] of Object.entries(%s)) localStorage[key] ??= value;
if (!location.hash) history.replaceState(null, "", innerWidth < 700 ? "#/models" : %s);
</script>"""


def create_app() -> Any:
    """Return the ASGI application, on the store of the workspace that the environment names."""
    settings = Settings.from_environment()
    client, experiment = connect(settings)
    uri = settings.tracking_uri
    initialize_backend_stores(uri, uri, settings.tracking_artifacts.as_uri())
    page = Path(flask_app.static_folder, "index.html").read_text(encoding="utf-8")

    def first_page() -> str:
        link = f"#/experiments/{experiment}/runs"
        if view_tag(SWEEPS_VIEW) in client.get_experiment(experiment).tags:
            link = view_link(experiment, SWEEPS_VIEW)
        script = _SCRIPT % (json.dumps(_PREFERENCES), json.dumps(link))
        return page.replace("</head>", f"{script}</head>")

    endpoint, _ = flask_app.url_map.bind("").match("/")
    flask_app.view_functions[endpoint] = first_page
    from mlflow.server.fastapi_app import app  # This builds it, on the stores above.

    return app
