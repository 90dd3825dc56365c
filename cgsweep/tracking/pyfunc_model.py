"""The code that MLflow stores with a model, in place of a pickle, and runs to load it."""

import base64
import importlib.util
import sys
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class CgsweepModel(PythonModel):
    def load_context(self, context: Any) -> None:
        if importlib.util.find_spec("cgsweep") is None:
            sys.path.append(context.artifacts["library"])
        from cgsweep.models.classifier import Classifier

        self.classifier = Classifier(context.artifacts["model"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        from cgsweep.core.errors import InputError

        try:
            rows = self.classifier.probabilities(self._inputs(model_input)).astype(float)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        labels = [self.classifier.classes[index] for index in rows.argmax(1)]
        columns = {"label": labels, "probability": rows.max(1), "probabilities": rows.tolist()}
        return pd.DataFrame(columns, index=model_input.index)

    def _inputs(self, frame: pd.DataFrame) -> list[Any]:
        modality = self.classifier.modality
        if modality == "text_pair":
            return list(zip(frame["text"], frame["text_pair"], strict=True))
        return [_content(each) if modality == "image" else each for each in frame[modality]]


def _content(image: Any) -> Any:
    """Decode a text as base64. It is never a path, so a request cannot read the server's files."""
    try:
        return base64.b64decode(image) if isinstance(image, str) else image
    except ValueError:
        raise MlflowException.invalid_parameter_value(
            "The column image takes an image file's bytes, or their base64."
        ) from None


set_model(CgsweepModel())
