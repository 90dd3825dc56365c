"""Miniatures of the text data sets."""

import json
from itertools import product
from pathlib import Path

from tests.miniatures.files import wilds_folder, write_csv

IDENTITIES = ("male", "female", "LGBTQ", "christian", "muslim", "other_religions", "black", "white")
OTHER_SCORES = (
    "identity_any",
    "severe_toxicity",
    "obscene",
    "threat",
    "insult",
    "identity_attack",
    "sexual_explicit",
)
VERDICTS = ("awful", "poor", "fine", "good", "superb")


def multinli(data_root: Path) -> None:
    """Pairs with no agreed label leave gaps in the table's index."""
    folder = data_root / "multinli_1.0"
    verbs = {"contradiction": "sleeps", "entailment": "runs", "neutral": "wins"}
    pairs, table = [], []
    for split, (code, label), negation in product(
        (0, 0, 0, 0, 1, 1, 2, 2), enumerate(verbs), (0, 1)
    ):
        if len(pairs) % 11 == 5:
            pairs.append({"gold_label": "-", "sentence1": "Hm.", "sentence2": "Well."})
        row = len(pairs)
        table.append(
            {"": row, "gold_label": code, "sentence2_has_negation": negation, "split": split}
        )
        pairs.append(
            {
                "annotator_labels": [label],
                "gold_label": label,
                "sentence1": f"Runner {row} is running.",
                "sentence2": f"Runner {row} {'never ' * negation}{verbs[label]}.",
            }
        )
    write_csv(folder / "metadata_random.csv", table)
    parts = {"train": pairs[:30], "dev_matched": pairs[30:40], "dev_mismatched": pairs[40:]}
    for part, lines in parts.items():
        content = "".join(json.dumps(line) + "\n" for line in lines)
        (folder / f"multinli_1.0_{part}.jsonl").write_text(content)


def civilcomments(data_root: Path) -> None:
    """Comments with two identities and with none, scores of exactly 0.5, line breaks, and a
    comment that pandas would take for a missing value."""
    folder = wilds_folder(data_root, "civilcomments", "1.0")
    mentions = [(name,) for name in IDENTITIES] + [("female", "black"), ()]
    rows = []
    for split, toxic, named in product(("train", "train", "val", "test", "test"), (0, 1), mentions):
        text = f'Comment {len(rows)},\n"{"awful" if toxic else "kind"}" words'
        rows.append(
            {
                "": len(rows),
                "comment_text": text if rows else "null",
                "split": split,
                **{name: 0.5 if name in named else 0.4 for name in IDENTITIES},
                **dict.fromkeys(OTHER_SCORES, 0.0),
                "toxicity": 0.5 if toxic else 0.49,
            }
        )
    write_csv(folder / "all_data_with_identities.csv", rows)


def amazon(data_root: Path) -> None:
    folder = wilds_folder(data_root, "amazon", "2.1")
    reviews = [
        {
            "reviewerID": f"user{split}",
            "asin": f"item{row}",
            "overall": stars,
            "reviewText": f"Item {row} is {VERDICTS[stars - 1]}.",
            "category": ("Books", "Electronics")[domain],
            "reviewYear": 2014,
        }
        for row, (split, stars, domain) in enumerate(_reviews())
    ]
    write_csv(folder / "reviews.csv", reviews, quote_text=True)
    write_csv(folder / "splits" / "user.csv", [{"split": split} for split, _, _ in _reviews()])


def yelp(data_root: Path) -> None:
    folder = data_root / "yelp_v1.0"
    reviews = [
        {
            "user_id": f"user{split}",
            "business_id": f"place{row}",
            "stars": stars,
            "text": f"Place {row} is {VERDICTS[stars - 1]}.",
            "year": 2012 + domain,
            "city": "Reno",
            "state": "NV",
        }
        for row, (split, stars, domain) in enumerate(_reviews())
    ]
    write_csv(folder / "reviews.csv", reviews, quote_text=True)
    write_csv(folder / "splits" / "time.csv", [{"split": split} for split, _, _ in _reviews()])


def _reviews() -> list[tuple[int, int, int]]:
    """Return each review's split, stars and domain. The split −1 is not in the benchmark."""
    return list(product((-1, 0, 0, 1, 2, 3, 4), range(1, 6), (0, 1)))
