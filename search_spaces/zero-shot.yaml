space: {}  # Nothing is trained, so there is one trial.
