"""Twenty seeded campaigns on the rough twins of each template, judged by the twins' own logs."""

import argparse
import collections
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.rough_campaigns import TTIS, campaign


def one(template, seed):
    with tempfile.TemporaryDirectory() as folder:
        counts = campaign(template, seed, Path(folder))
    if counts["wrong_rewards"] or counts["wrong_winners"]:
        print(f"{template}, seed {seed}: {dict(counts)}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("templates", nargs="*", default=list(TTIS))
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--campaigns", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=2, help="Campaigns on a stage or a UE mostly wait.")
    options = parser.parse_args()
    seeds, wrong = range(options.first_seed, options.first_seed + options.campaigns), 0
    with ProcessPoolExecutor(options.jobs) as pool:
        for template in options.templates:
            total = collections.Counter()
            for counts in pool.map(one, [template] * len(seeds), seeds):
                total.update(counts)
            wrong += total["wrong_rewards"] + total["wrong_winners"]
            print(f"{template}: {dict(total)}", flush=True)
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
