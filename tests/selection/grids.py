"""Tables of vectors with holes in their grid, in which the domain gives the class away."""

import numpy as np
import pandas as pd

HOLES = {(0, 0), (1, 1), (2, 2), (3, 3), (0, 2)}


def vector_table(folder, holes=HOLES, shape=(4, 4), rows=40, seed=0, relabel_test=False):
    """Return a spec. A third of each cell is test, and so is all of each hole."""
    rng = np.random.default_rng(seed)
    domains, labels = np.divmod(np.arange(np.prod(shape) * rows) // rows, shape[1])
    domain_means, class_means = rng.normal(size=(shape[0], 8)), rng.normal(size=(shape[1], 8))
    vectors = 2 * domain_means[domains] + 0.6 * class_means[labels] + 5
    vectors += rng.normal(size=vectors.shape)
    test = np.array([cell in holes for cell in zip(domains, labels, strict=True)])
    test |= np.arange(len(test)) % 3 == 0
    if relabel_test:
        labels = np.where(test, rng.integers(shape[1], size=len(test)), labels)
    folder.mkdir(exist_ok=True)
    np.save(folder / "vectors.npy", vectors.astype(np.float32))
    columns = {"label": labels, "domain": domains, "split": np.where(test, "test", "train")}
    pd.DataFrame(columns).to_csv(folder / "rows.csv", index=False)
    return {
        "dataset": str(folder / "rows.csv"),
        "data": {"embedding_file": str(folder / "vectors.npy")},
        "executor": "inline",
        "seeds": 0,
    }
