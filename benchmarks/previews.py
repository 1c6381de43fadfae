"""Time the whole `make_trailer` command on a 1080p film in the catalogue.

python -m benchmarks.previews --data DIR

The `screened` row first screens the film's video, which takes minutes and is not timed. A preview uses that
pass to avoid its findings, so in the other rows the command has more scenes to screen and reject itself.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from benchmarks.footage import COMPILATION_SPEC, FILM_SECONDS, get_looped_video
from benchmarks.measure import MANAGE_COMMAND, build_isolated_environment, run_in_subprocess, time_command

SUBTITLE_PATTERN = "library/The Incredibles (*/*.srt"


class PreviewCase(NamedTuple):
    """A film's evidence, and the profile for which its preview is generated."""

    film_name: str
    profile: str
    has_subtitles: bool = True
    is_video_screened: bool = False


PREVIEW_CASES = {
    "screened": PreviewCase("Screened (2020)", "child", is_video_screened=True),
    "adult": PreviewCase("Unlimited (2020)", "adult"),
    "unscreened": PreviewCase("Unscreened (2020)", "child"),
    "unsubtitled": PreviewCase("Unsubtitled (2020)", "child", has_subtitles=False),
}


def create_installation(
    work_directory: Path, video_path: Path, data_directory: Path, cases: Iterable[PreviewCase]
) -> dict[str, str]:
    """Import and screen a film for each of `cases`. Return the environment variables for later commands."""
    commands = [["import_library", str(work_directory / "library")], ["reindex", "--stage", "text"]]
    for case in cases:
        film_directory = work_directory / "library" / case.film_name
        film_directory.mkdir(parents=True)
        (film_directory / f"{case.film_name}.mp4").symlink_to(video_path)
        if case.has_subtitles:
            subtitle_path = next(data_directory.glob(SUBTITLE_PATTERN))
            shutil.copy(subtitle_path, film_directory / f"{case.film_name}.en.srt")
        if case.is_video_screened:
            commands.append(["reindex", "--stage", "feature", "--movie", case.film_name])
    env = build_isolated_environment(work_directory / "data")
    for arguments in commands:
        subprocess.run([*MANAGE_COMMAND, *arguments], env=env, check=True, capture_output=True)
    return env


def benchmark_preview(case: PreviewCase, seconds: int, output_path: Path, env: dict[str, str]) -> str:
    """Generate one preview, and return its Markdown table row."""
    command = ["make_trailer", case.film_name, f"--profile={case.profile}", "--json"]
    command += [f"--seconds={seconds}", f"--output={output_path}", "--overwrite"]
    stdout, usage = time_command(command, env=env)
    result = json.loads(stdout)
    evidence = " | ".join("Yes" if flag else "No" for flag in (case.is_video_screened, case.has_subtitles))
    preview = f"{result['seconds']:.1f} s in {len(result['clips'])} clips"
    return f"| `{case.profile}` | {evidence} | {preview} | {usage.table_cells} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--film-seconds", type=int, default=FILM_SECONDS)
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--rows", nargs="+", choices=PREVIEW_CASES, default=list(PREVIEW_CASES))
    options = parser.parse_args()
    cases = [case for name, case in PREVIEW_CASES.items() if name in options.rows]
    with tempfile.TemporaryDirectory() as work_directory:
        video_path = run_in_subprocess(get_looped_video, COMPILATION_SPEC, options.data, options.film_seconds)
        env = create_installation(Path(work_directory), video_path, options.data, cases)
        output_path = Path(work_directory) / "preview.mp4"
        print("| Profile | Video screened | Subtitles | Preview | Time | CPU | Peak memory |")
        print("|---|---|---|---|---|---|---|")
        for case in cases:
            print(benchmark_preview(case, options.seconds, output_path, env), flush=True)


if __name__ == "__main__":
    main()
