"""Measure the peak memory of `assay upload --json` into MinIO, for one 5 GB file and for 100,000 files.

    make minio
    python -m benchmarks.upload_memory

It needs 11 GB in the temporary folder. Exits 1 when a peak is 400 MB or more.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryFile

from benchmarks.upload_rig import Rig, make_files, open_rig

LIMIT = 400 * 10**6
CASES = [(1, 5 * 10**9), (8, 200 * 10**6), (100_000, 1000)]
"""Several large files hold more parts at once than one does."""


def peak_of_upload(files: Path, bucket: str, rig: Rig) -> tuple[int, int]:
    """The kernel's record of the peak, and the bytes sent. An upload starts no other process."""
    command = [sys.executable, "-m", "assay", "upload", files, "--store", f"s3://{bucket}", "--json"]
    with TemporaryFile() as output:
        child = subprocess.Popen(command, env=rig.environment, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, command)
        output.seek(0)
        return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), json.load(output)["bytes_sent"]


def main() -> int:
    peaks = []
    with open_rig() as rig:
        for count, size in CASES:
            with make_files(count, size) as files, rig.bucket() as bucket:
                for attempt, due in (("first", count * size), ("repeat", 0)):
                    started = time.perf_counter()
                    peak, sent = peak_of_upload(files, bucket, rig)
                    if sent != due:
                        sys.exit(f"It sent {sent} bytes, and {due} were due.")
                    figures = f"{peak / 1e6:.0f} MB, {time.perf_counter() - started:.1f} s"
                    print(f"{count:,} x {size:,} bytes, {attempt}: {figures}", flush=True)
                    peaks.append(peak)
    return 0 if max(peaks) < LIMIT else 1


if __name__ == "__main__":
    raise SystemExit(main())
