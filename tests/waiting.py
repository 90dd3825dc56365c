import time


def until(condition, seconds=180, every=0.1):
    """Returns the first true value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s in vain."
        time.sleep(every)
    return value
