"""Run each benchmark in its own process: python -m benchmarks --data DIR [NAME...]"""

import argparse
import subprocess
import sys

REQUIRES_DATA_BY_BENCHMARK = {
    "verdicts": True,
    "text": True,
    "subtitles": True,
    "pages": True,
    "commands": True,
    "library": False,
    "series": True,
    "workers": False,
    "sync": False,
    "segment": True,
    "previews": True,
    "ocr": True,
    "alignment": True,
    "clean_copy": True,
    "live": False,
    "video": True,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(REQUIRES_DATA_BY_BENCHMARK)}"
    )
    parser.add_argument(
        "--data", required=True, help="a directory that contains library/, ml-latest-small/ and tv/"
    )
    options = parser.parse_args()
    failed_names = []
    if unknown_names := set(options.names) - REQUIRES_DATA_BY_BENCHMARK.keys():
        parser.error(f"there is no benchmark called {', '.join(sorted(unknown_names))}")
    for name in options.names or REQUIRES_DATA_BY_BENCHMARK:
        print(f"\n## {name}\n", flush=True)
        data_arguments = ["--data", options.data] if REQUIRES_DATA_BY_BENCHMARK[name] else []
        if subprocess.run(
            [sys.executable, "-m", f"benchmarks.{name}", *data_arguments], check=False
        ).returncode:
            failed_names.append(name)
    if failed_names:
        sys.exit(f"Failed: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
