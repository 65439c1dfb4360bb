"""Which of a bundle's own files the settings keep out of the store. `private/` never gets this far."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from assay.errors import AssayError
from assay.fidelity.results import ExampleResult
from assay.formats.learned_files import learned_files
from assay.protocol.bundle import Bundle, read_bundle
from assay.protocol.canonical import canonical_json
from assay.protocol.file_bytes import measure
from assay.protocol.model.sources import FileSource
from assay.protocol.workload import has_local_weights, inspect_workload, load_workload
from assay.rules.check import check_bundle
from assay.settings import Settings
from assay.tasks.upload.archive_privacy import archive_refusal
from assay.text import some


@dataclass(frozen=True)
class Withheld:
    """By file name. Only files whose bytes are in the bundle, as objects or in its request, are listed."""

    learned: Mapping[str, str] = field(default_factory=dict)
    """With the reason."""
    samples: Collection[str] = ()
    archives: Mapping[str, str] = field(default_factory=dict)
    """With the cause and the cure."""

    @property
    def names(self) -> frozenset[str]:
        return frozenset((*self.learned, *self.samples, *self.archives))

    @property
    def refusal(self) -> str | None:
        """For an upload, which stores a bundle whole or not at all."""
        if self.learned:
            name, reason = next(iter(self.learned.items()))
            return (
                f"Its file {name} is private, since {reason}. Set publish_weights = true to store it, "
                "or run the nightly on the bundle where it lies."
            )
        if self.samples:
            return (
                f"publish_samples is false, and the bundle holds the samples {some(sorted(self.samples))}. "
                "Move them to private/ as local values, or publish them."
            )
        return next(
            (f"Its file {name} cannot be stored. {text}" for name, text in self.archives.items()), None
        )


def withheld_files(bundle: Bundle, settings: Settings) -> Withheld:
    """The request's structure must be sound."""
    files = bundle.request["files"]
    held = {name for name, file in files.items() if name in bundle.objects or "content" in file}
    learned = {}
    if not settings.publish_weights:
        # The other files are left out, since each would be hashed.
        model = {name: data for name, data in bundle.objects.items() if files[name]["role"] == "model"}
        workload, _ = inspect_workload(Bundle(bundle.request, model))
        learned = learned_files(workload) if workload else {}
    paths = {name: data for name, data in bundle.objects.items() if isinstance(data, Path)}
    return Withheld(
        {name: reason for name, reason in learned.items() if name in held},
        [name for name in held if files[name]["role"] == "sample" and not settings.publish_samples],
        {name: text for name, path in paths.items() if (text := archive_refusal(path, settings))},
    )


def upload_refusal(bundle: Bundle, settings: Settings) -> str | None:
    """A nightly tells the references that hold weights as it runs them. An upload runs nothing."""
    if (refusal := withheld_files(bundle, settings).refusal) or settings.publish_weights:
        return refusal
    if names := sorted(revealing_references(bundle) & bundle.objects.keys()):
        return (
            f"Its references in {some(names)} can hold values of its private weights. Import the model "
            "again, move them to private/ as local values, or set publish_weights = true."
        )
    return None


def without_content(request: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """The same revision, which states those files by size and digest."""
    files = dict(request["files"])
    for name in (name for name in names if "content" in files[name]):
        files[name] = dict(files[name])
        stated = measure(canonical_json(files[name].pop("content")))
        files[name] |= {"size_bytes": stated.size, "digest": stated.digest}
    return request | {"files": files}


def unchecked_bundle_refusal(
    request_file: Path | None, objects: Mapping[str, Path], settings: Settings
) -> str | None:
    """For a bundle that may have any fault. Another tool's workload.json is no reason to refuse."""
    if settings.publish_weights and settings.publish_samples:
        return None
    try:
        written = read_bundle(request_file) if request_file else Bundle(None)
    except AssayError:
        written = Bundle(None)
    workload, _ = inspect_workload(Bundle(written.request))
    if workload and workload.digests:
        named = {
            name: data for name, data in {**objects, **written.objects}.items() if name in workload.files
        }
        return upload_refusal(Bundle(written.request, named), settings)
    if objects or (request_file and b"runlocal." in request_file.read_bytes()):
        return (
            "Its request is not well formed, so nothing shows that its files are public. Run `assay check`."
        )
    return None


def private_reference_files(request: Mapping[str, Any], results: Sequence[ExampleResult]) -> set[str]:
    """A bundle's files of references that are private, or that its private weights may have shaped unseen."""
    public = {
        (result.name, port)
        for result in results
        for port, value in result.references.items()
        if not value.private
    }
    ran = {result.name for result in results if result.references}
    return {
        binding["source"]["file"]
        for name, example in request["examples"].items()
        if name in ran or has_local_weights(example)
        for port, binding in (example.get("outputs") or {}).items()
        if binding["source"]["kind"] == "file" and (name, port) not in public
    }


def revealing_references(bundle: Bundle) -> set[str]:
    """By file name. The graph shows most; the weights themselves are searched if `private/` is at hand."""
    due = [
        name
        for name, example in bundle.request["examples"].items()
        if has_local_weights(example)
        and any(one["source"]["kind"] == "file" for one in (example.get("outputs") or {}).values())
    ]
    return _search(bundle, due) if due else set()


def _search(bundle: Bundle, names: list[str]) -> set[str]:
    # These import ONNX Runtime, which most uploads do without.
    from assay.runtime.target import Target
    from assay.runtime.workloads.examples import load_example
    from assay.runtime.workloads.origins import BundleOrigins
    from assay.runtime.workloads.program import Program
    from assay.runtime.workloads.sources import Sources

    if not check_bundle(bundle).valid:  # Nothing then says what its references are.
        return {name for name, file in bundle.request["files"].items() if file["role"] == "sample"}
    workload, files = load_workload(bundle), set[str]()
    program = Program(workload, Sources(workload), Target(), False)
    for name in names:
        with suppress(AssayError):  # An example whose values cannot be read shows nothing.
            loaded = load_example(program, name)
            origins = BundleOrigins(
                program, loaded.stated.entrypoint, loaded.call.weights, public_attributes=False
            )
            for port in origins.holding_weights(loaded.example, {}):
                source = (loaded.stated.outputs or {})[port].source
                files |= {source.file} if isinstance(source, FileSource) else set()
    return files
