"""Start the Compose stack's services as processes on loopback, until Ctrl-C.

    .venv/bin/python infra/local_stack.py FOLDER [-- FLAGS FOR assay serve]

FOLDER gets the data, a log for each service, and `env`, which leads a shell to the stack.
"""

import argparse
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from assay.flows.prefect.server import stop_process_group

HOST = "127.0.0.1"
TOOLS = Path(__file__).resolve().parents[1] / ".tools/minio/bin"
START_SECONDS, STOP_SECONDS = 300, 75


class Stack:
    def __init__(self, folder: Path, exits: ExitStack) -> None:
        self._folder, self._exits = folder, exits
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, command: list[str], variables: dict[str, str]) -> None:
        # The shell's own settings could lead a service to another bucket or Prefect API.
        foreign = ("AWS_", "MINIO_", "PREFECT_API_", "PREFECT_PROFILE")
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(foreign)}
        with (self._folder / f"{name}.log").open("w") as log:
            self._processes[name] = subprocess.Popen(
                command, env=inherited | variables, stdout=log, stderr=log, process_group=0
            )
        self._exits.callback(stop_process_group, self._processes[name], STOP_SECONDS)

    def wait_for(self, name: str, is_ready: Callable[[str], bool]) -> None:
        """`is_ready` is given the service's log so far."""
        log, deadline = self._folder / f"{name}.log", time.monotonic() + START_SECONDS
        while not is_ready(log.read_text(errors="replace")):
            if self._processes[name].poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{name} did not start. Its log is {log}.")
            time.sleep(0.1)
        print(f"{name} runs as process {self._processes[name].pid}", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--workers", type=int, default=2, help="how many `assay worker`s (default: 2)")
    for service, port in (("minio", 9000), ("scheduler", 8786), ("prefect", 4200)):
        parser.add_argument(f"--{service}-port", type=int, default=port, help=f"default: {port}")
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    return parser.parse_args(words[:split], argparse.Namespace(serve=words[split + 1 :]))


def has_buckets(access: dict[str, str]) -> bool:
    session = boto3.Session(access["AWS_ACCESS_KEY_ID"], access["AWS_SECRET_ACCESS_KEY"])
    once = Config(retries={"total_max_attempts": 1})
    client = session.client("s3", "us-east-1", endpoint_url=access["AWS_ENDPOINT_URL"], config=once)
    try:
        for name in {"models", "assay"} - {bucket["Name"] for bucket in client.list_buckets()["Buckets"]}:
            client.create_bucket(Bucket=name)
    except (BotoCoreError, ClientError):
        return False
    return True


def start(stack: Stack, folder: Path, arguments: argparse.Namespace, minio: str) -> dict[str, str]:
    python, password = [sys.executable, "-P", "-m"], secrets.token_hex(16)
    access = {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{arguments.minio_port}",
        "AWS_ACCESS_KEY_ID": "assay",
        "AWS_SECRET_ACCESS_KEY": password,
        "AWS_EC2_METADATA_DISABLED": "true",
        "ASSAY_SOURCE": "s3://models",
        "ASSAY_STORE": "s3://assay/store",
        "ASSAY_SCHEDULER": f"tcp://{HOST}:{arguments.scheduler_port}",
    }
    quiet = dict.fromkeys(("MINIO_BROWSER", "MINIO_CALLHOME_ENABLE", "MINIO_UPDATE"), "off")
    place = ["--address", f"{HOST}:{arguments.minio_port}", "--certs-dir", str(folder / "certs")]
    root = {"MINIO_ROOT_USER": "assay", "MINIO_ROOT_PASSWORD": password}
    stack.start("minio", [minio, "server", str(folder / "minio"), "--quiet", *place], quiet | root)
    place = ["--host", HOST, "--port", str(arguments.scheduler_port), "--dashboard-address", f"{HOST}:0"]
    stack.start("scheduler", [*python, "dask", "scheduler", "--no-dashboard", *place], {})
    stack.wait_for("minio", lambda _: has_buckets(access))
    stack.wait_for("scheduler", lambda log: "Scheduler at" in log)
    workers = [f"worker-{number}" for number in range(arguments.workers)]
    slots = max(1, (os.cpu_count() or 1) // max(1, len(workers)))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4 // max(1, len(workers))
    for name in workers:
        # The first takes the GPUs, if there are any.
        share = [
            f"--workers={slots}",
            f"--memory={memory}",
            f"--device={'auto' if name == workers[0] else 'cpu'}",
        ]
        stack.start(name, [*python, "assay", "worker", *share], access)
    serve = [*python, "assay", "serve", "--port", str(arguments.prefect_port), *arguments.serve]
    stack.start("serve", serve, access | {"PREFECT_HOME": str(folder / "prefect")})
    for name in workers:
        stack.wait_for(name, lambda log: "works for" in log)
    stack.wait_for("serve", lambda log: "Serving at" in log)
    return access | {"PREFECT_API_URL": f"http://{HOST}:{arguments.prefect_port}/api"}


def main() -> None:
    arguments = parse_arguments()
    minio = shutil.which("minio", path=TOOLS) or shutil.which("minio")
    if not minio:
        sys.exit("MinIO is not installed. Run `make minio`.")
    for service in ("minio", "scheduler", "prefect"):
        try:
            socket.create_server((HOST, getattr(arguments, f"{service}_port"))).close()
        except (OSError, OverflowError):
            sys.exit(f"The port for {service} is not free. Choose another with --{service}-port.")
    folder = arguments.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as exits:
        variables = start(Stack(folder, exits), folder, arguments, minio)
        (folder / "env").touch(0o600)
        exits.callback((folder / "env").unlink, missing_ok=True)
        (folder / "env").write_text("".join(f"export {k}={shlex.quote(v)}\n" for k, v in variables.items()))
        print(f"Ready. In another shell: . {shlex.quote(str(folder / 'env'))}", flush=True)
        while True:
            signal.pause()


if __name__ == "__main__":
    main()
