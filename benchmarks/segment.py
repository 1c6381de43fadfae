"""Time the whole `segment` command on standard-definition recordings, with two idents.

python -m benchmarks.segment --data DIR
"""

import argparse
import subprocess
from pathlib import Path

from benchmarks.footage import VideoSpec, get_looped_video
from benchmarks.measure import run_in_subprocess, time_command
from classifiers.training.programmes.data import BULLETIN_IDENT_NAMES, get_ident_path

RECORDING_SPEC = VideoSpec(
    "tv-576p",
    [("Groundhog Day", 20), ("Bad Boys for Life", 20), ("Ice Age", 20), ("August Rush", 20)],
    (720, 576),
    preset="veryfast",
    bit_rate=2_000_000,
)
"""A quarter of it is a trailer, which is the most expensive content because it has many shots."""


def benchmark_recording(data_directory: Path, seconds: int) -> str:
    """Segment a recording of `seconds`, and return its Markdown table row."""
    command = [
        "segment",
        str(run_in_subprocess(get_looped_video, RECORDING_SPEC, data_directory, seconds)),
        "--json",
    ]
    command += [f"--ident={get_ident_path(data_directory, name)}" for name in BULLETIN_IDENT_NAMES]
    output, usage = time_command(command, stderr=subprocess.DEVNULL)
    return (
        f"| {seconds} s | {len(output.splitlines())} | {seconds / usage.seconds:.1f}× | {usage.table_cells} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seconds", type=int, nargs="+", default=[80, 800], help="multiples of 80")
    options = parser.parse_args()
    print(
        "| Recording, 720×576 | Pieces | Of real time | Time | CPU | Peak memory |\n|---|---|---|---|---|---|"
    )
    for seconds in options.seconds:
        print(benchmark_recording(options.data, seconds), flush=True)


if __name__ == "__main__":
    main()
