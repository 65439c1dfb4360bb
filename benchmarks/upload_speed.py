"""Time `assay upload` against rclone and s5cmd, each with its defaults, on one local MinIO.

    make bench ARGS=upload_speed    # fetches all three, and runs this
    PATH=.tools/bench/uploaders/bin:$PATH python -m benchmarks.upload_speed [--rounds N] [--only small|large]

The tools take turns, each into an empty bucket. It needs 3 GB in the temporary folder. Exits 1 when a median
is above s5cmd's or rclone's.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.upload_rig import Rig, make_files, open_rig

CASES = {"small": (2000, 20_000), "large": (2, 512 * 10**6)}
TOOLS = ("assay", "rclone", "s5cmd")


def command(tool: str, files: Path, bucket: str, endpoint: str) -> list[str]:
    if tool == "assay":
        return [sys.executable, "-m", "assay", "upload", str(files), "--store", f"s3://{bucket}/store"]
    if tool == "s5cmd":
        return ["s5cmd", "--endpoint-url", endpoint, "cp", f"{files}/", f"s3://{bucket}/store/"]
    remote = ["--config", os.devnull, "--s3-provider", "Minio", "--s3-env-auth", "--s3-endpoint", endpoint]
    return ["rclone", "copy", *remote, str(files), f":s3:{bucket}/store"]


def seconds_for(tool: str, files: Path, rig: Rig) -> float:
    with rig.bucket() as bucket:
        os.sync()
        started = time.perf_counter()
        done = subprocess.run(
            command(tool, files, bucket, rig.endpoint), env=rig.environment, capture_output=True
        )
        seconds = time.perf_counter() - started
        if done.returncode or rig.bytes_in(bucket) < sum(
            file.stat().st_size for file in files.rglob("*.bin")
        ):
            sys.exit(f"{tool} did not upload everything:\n{done.stderr.decode()}")
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=CASES)
    arguments, missed = parser.parse_args(), False
    if absent := [tool for tool in TOOLS[1:] if not shutil.which(tool)]:
        parser.error(f"{' and '.join(absent)} must be on PATH; --help says how to get them")
    with open_rig() as rig:
        for case in [arguments.only] if arguments.only else CASES:
            count, size = CASES[case]
            times: dict[str, list[float]] = {tool: [] for tool in TOOLS}
            with make_files(count, size) as files:
                for turn in range(arguments.rounds):
                    for tool in TOOLS[turn % 3 :] + TOOLS[: turn % 3]:
                        times[tool].append(seconds_for(tool, files, rig))
            median = {tool: statistics.median(seconds) for tool, seconds in times.items()}
            print(f"{count:,} files of {size:,} bytes")
            for tool, seconds in times.items():
                spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
                ratio = median["assay"] / median[tool]
                print(f"  {tool:6} {median[tool]:6.2f} s ({spread}); assay takes {ratio:.2f}x")
            missed |= median["assay"] > min(median["s5cmd"], median["rclone"])
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
