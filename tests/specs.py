"""Specs of sweeps that take a fraction of a second."""


def quick(method="crm", **changes):
    """Heads on 12-wide Gaussians, inline."""
    data = {"d": 4, "dimensions": 12, "dropped": 0.5}
    return {
        "method": method,
        "dataset": "gaussians",
        "data": data | {"rows_per_group": 30, "test_rows_per_group": 20},
        "set": {"lp_iterations": 20},
        "trials": 3,
        "seeds": 2,
        "executor": "inline",
    } | changes
