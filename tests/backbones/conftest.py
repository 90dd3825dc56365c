from tests.stages.fixtures import (  # noqa: F401
    clip_task,
    cnn_task,
    context,
    images,
    offline,
    scratch,
    text_task,
    vector_task,
)
