"""Tells a sweep's phase from its activity."""

# In their order: the activities of each phase, and about how many seconds it takes.
PHASES = {
    "start": (("Reading", "Starting", "Checking", "Listing", "Loading", "Looking for ch"), 0.1),
    "features": (("Preparing", "Decoding", "Extracting", "Caching", "Fetching"), 0.15),
    "heads": (("Screening", "Training heads", "Fitting"), 0.4),
    "search": (("Searching",), 1.5),
    "selection": (
        ("WiSE-FT", "Averaging", "Estimating", "Calibrating", "Looking for near"),
        0.2,
    ),
    "seeds": (("Repeating",), 0.3),
    "test": (("Testing", "Sampling", "Collecting", "Predicting"), 0.05),
    "export": (("Building", "Saving", "Checking the model", "Training the winner"), 0.2),
    "register": (("Registering",), 2.0),
}


def phase_of(activity: str) -> str | None:
    """Return None for an activity that several phases have."""
    if activity.startswith(("Waiting", "Fine-tuning", "Training a head")):
        return None
    found = [name for name, (words, _) in PHASES.items() if activity.startswith(words)]
    assert found, f"Add the activity {activity!r} to a phase."
    return found[-1]
