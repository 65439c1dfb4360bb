"""The records that a record promises. Each tells of the other's loss, as a digest tells of a blob's."""

from collections.abc import Iterator
from typing import Any

from assay.storage.manifests import TAGS, UPLOADS
from assay.storage.references import folder_of
from assay.storage.revisions import revision_key
from assay.storage.run_keys import history_key, is_run_id, key_for, manifest_key, run_id_in


def companions_of(key: str, record: dict[str, Any], current_tags: set[str]) -> set[str]:
    """Their keys. The record may have any form, and a field that is not as expected promises nothing."""
    folder, run_id = folder_of(key), run_id_in(key)
    named: list[object] = []
    if folder == "runs" and is_run_id(run_id):
        pointer = record.get("history") or history_key(key_for(str(record.get("source"))), run_id)
        named = [record.get("metrics"), pointer, *_revisions_in(record.get("models"))]
    elif folder == "history" and is_run_id(run_id):
        named = [manifest_key(run_id)]
    elif folder == TAGS and key in current_tags:
        named = [record.get("upload")]
    elif folder == UPLOADS and isinstance(tag := record.get("tag"), str):
        # gc removes the former meanings of a tag, and never its last.
        later = (
            one for one in current_tags if one > tag and one.rpartition("/")[0] == tag.rpartition("/")[0]
        )
        named = [] if any(later) else [tag]
    elif isinstance(acceptances := record.get("acceptances"), list):  # A ledger.
        named = acceptances
    return {name for name in named if isinstance(name, str) and name}


def _revisions_in(models: object) -> Iterator[str]:
    for model in models if isinstance(models, list) else ():
        name, version = (model.get("name"), model.get("version")) if isinstance(model, dict) else (None, None)
        if isinstance(name, str) and isinstance(version, str):
            yield revision_key(name, version)
