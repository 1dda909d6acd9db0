"""tabfit beside CatBoost on the tables of r_tables.py, by default only on those kept out.

python benchmarks/unseen.py [--tuning] [--models tabfit catboost] [--seeds 1]
"""

import argparse

import pandas as pd
from accuracy import PEERS, PRESETS, measure, save_and_summarise
from r_tables import r_tasks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="the tables to choose defaults on")
    parser.add_argument(
        "--models", nargs="+", default=["tabfit", "catboost"], choices=[*PRESETS, *PEERS]
    )
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    suite = "tuning" if arguments.tuning else "unseen"
    results = [
        measure(task, suite, name, seed)
        for task in r_tasks()
        if task.about["tune"] == arguments.tuning
        for name in arguments.models
        for seed in range(arguments.seeds)
    ]
    save_and_summarise(pd.DataFrame(results), suite)


if __name__ == "__main__":
    main()
