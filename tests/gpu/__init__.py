"""The checks that need a GPU. docs/development.md says how to run them."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
KIT = ROOT / ".gpu-kit"
KIT_WHEELS = KIT / "wheels"
KIT_MODEL = KIT / "resnet18"
KIT_IMAGES = KIT / "images"

MODEL = "resnet18.a1_in1k"
REHEARSAL_VARIABLE = "GPU_CHECK_REHEARSAL"
