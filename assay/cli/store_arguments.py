"""The flags of `upload`, `download` and `store`."""

import argparse
from collections.abc import Callable

_STORE = "a folder or s3://bucket/prefix (or set ASSAY_STORE)"


def add_store_commands(command: Callable[[str, str], argparse.ArgumentParser]) -> None:
    upload = command("upload", "Put files, folders and bundles into a store, by digest.")
    upload.add_argument("paths", metavar="PATH", nargs="+", help="a file, a folder, a bundle or an s3:// URL")
    upload.add_argument("--store", help=_STORE)
    upload.add_argument("--tag", metavar="NAME", help="let tag:NAME stand for this upload")
    for flag, what, purpose in (
        ("--include", "PATTERN", "take only the files that match, as in rclone"),
        ("--exclude", "PATTERN", "leave out the files that match"),
        ("--filter", "RULE", "'+ PATTERN' or '- PATTERN'; the first that matches decides"),
    ):
        upload.add_argument(flag, metavar=what, action="append", default=[], help=purpose)
    upload.add_argument("-n", "--dry-run", action="store_true", help="list what is new, and write nothing")
    upload.add_argument("--config", metavar="FILE", help="a TOML file of settings")
    upload.add_argument("--scheduler", metavar="ADDR", help="spread the files over this Dask scheduler")
    upload.add_argument(
        "--prefect", action="store_const", const=True, help="track it even with no Prefect API configured"
    )

    download = command("download", "Restore a file or a whole upload from a store.")
    download.add_argument("reference", metavar="DIGEST", help="sha256:HEX of a file or manifest, or tag:NAME")
    download.add_argument("--store", help=_STORE)
    download.add_argument("--out", metavar="PATH", required=True, help="the file, or the tree's folder")
    download.add_argument("--raw", action="store_true", help="write a manifest itself, not its tree")

    store = command("store", "Verify a store, or collect its garbage.")
    store.add_argument("action", choices=["verify", "gc"], help="find damage, or remove what is not needed")
    store.add_argument("--store", help=_STORE)
    gc = store.add_argument_group("gc")
    gc.add_argument(
        "--delete", action="store_const", const=True, help="remove files; the default is a dry run"
    )
    gc.add_argument("--keep-days", metavar="D", type=float, help="keep the runs of the last D days")
    gc.add_argument("--keep-runs", metavar="N", type=int, help="keep the last N runs of each fleet")
    gc.add_argument("--keep-upload-days", metavar="D", type=float, help="let untagged uploads expire")
    gc.add_argument(
        "--keep-revisions", metavar="N", type=int, help="keep the files of a name's last N versions"
    )
    gc.add_argument(
        "--drop-fleet",
        metavar="NAME",
        action="append",
        dest="drop_fleets",
        help="remove a fleet's runs and accepted results; a name or a glob, and may be repeated",
    )
    gc.add_argument("--grace-hours", metavar="H", type=float, help="spare newer blobs (default: 24)")
