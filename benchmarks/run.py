"""Times cohora beside its baselines, and prints the tables of docs/benchmarks.md.

Run it on an idle machine, with COHORA_DATA set. Name parts to run only those.
"""

import argparse
import os
import platform
import warnings
from importlib import import_module
from itertools import groupby
from pathlib import Path

import cohora

PARTS = {
    "start-up": "commands.start_up",
    "import": "commands.ten_thousand",
    "readers": "commands.readers",
    "main-job": "commands.main_job",
    "pyhealth": "peers.pyhealth",
    "meds-tab": "peers.meds_tab",
    "growth": "scale.growth",
    "million": "scale.million",
    "sequences": "sequences.measure",
    "gpu": "gpu.measure",
    "synthetic": "synthetic.measure",
    "intervals": "intervals.measure",
    "accuracy": "accuracy.defaults",
    "other-models": "accuracy.other_models",
    "phenotypes": "phenotypes.results",
    "phenotypes-speed": "phenotypes.speed",
    "subtypes": "subtypes.results",
    "subtypes-speed": "subtypes.speed",
    "trajectories": "trajectories.results",
    "trajectories-speed": "trajectories.speed",
    "rare": "rare.results",
    "rare-speed": "rare.speed",
    "multisite": "multisite.results",
    "multisite-speed": "multisite.speed",
}
NEED_NO_DATA = ("start-up", "growth", "million", "sequences", "gpu", "synthetic", "intervals")


def line(row: dict) -> str:
    def figure(value: float) -> str:
        return (
            f"{value:,.0f}"
            if abs(value) >= 100
            else f"{value:.3f}"
            if abs(value) < 1
            else f"{value:.1f}"
        )

    interval = ""
    if row.get("low") is not None:
        interval = f" ({figure(row['low'])} to {figure(row['high'])})"
    return (
        f"| {row['way']} | {figure(row['value'])}{interval} {row['unit']} | {row.get('note', '')} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    asked = parser.parse_args().parts or list(PARTS)
    if unknown := set(asked) - PARTS.keys():
        parser.error(f"{unknown.pop()} is not one of {', '.join(PARTS)}")
    warnings.simplefilter("ignore", cohora.CohoraWarning)
    data = os.environ.get("COHORA_DATA")
    print(
        f"cohora {cohora.__version__}, Python {platform.python_version()}, {os.cpu_count()} cores"
    )
    for part in asked:
        if not data and part not in NEED_NO_DATA:
            print(f"\nSkipped {part}: COHORA_DATA does not name the folder of public data sets.")
            continue
        module, function = PARTS[part].split(".")
        measure = getattr(import_module(module), function)
        rows = measure() if part in NEED_NO_DATA else measure(Path(data).resolve())
        for work, own in groupby(rows, lambda row: row["work"]):
            print(f"\n| {work} | | |\n|---|---|---|")
            for row in own:
                print(line(row), flush=True)


if __name__ == "__main__":
    main()
