"""Find, without running a bundle, the references among its files that hold values of its private weights."""

from contextlib import suppress

from assay.errors import AssayError
from assay.protocol.bundle import Bundle
from assay.protocol.model.sources import FileSource
from assay.protocol.workload import has_local_weights, load_workload
from assay.rules.check import check_bundle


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
