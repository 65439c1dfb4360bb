"""Assay tells a team which of its ONNX models broke, and by how much.

The names here are the public API, and `docs/python.md` describes them. Of the submodules, only
`assay.graph` is public.
"""

import os as _os
from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from assay._version import __version__

# These libraries read their switch on import. A user's own choice stands.
_os.environ.setdefault("DO_NOT_TRACK", "1")
_os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
_os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
_os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")

if TYPE_CHECKING:
    from assay.api.accept import accept as accept
    from assay.api.check import check as check
    from assay.api.check import elaborate as elaborate
    from assay.api.compare import Comparison as Comparison
    from assay.api.compare import compare as compare
    from assay.api.demo.nights import demo as demo
    from assay.api.doctor import Checkup as Checkup
    from assay.api.doctor import Diagnosis as Diagnosis
    from assay.api.doctor import doctor as doctor
    from assay.api.download import download as download
    from assay.api.export_model import export_model as export_model
    from assay.api.import_model import Imported as Imported
    from assay.api.import_model import import_model as import_model
    from assay.api.inspect import Inspection as Inspection
    from assay.api.inspect import OperatorSummary as OperatorSummary
    from assay.api.inspect import PortSummary as PortSummary
    from assay.api.inspect import inspect as inspect
    from assay.api.run import ModelRun as ModelRun
    from assay.api.run import run as run
    from assay.api.session import Session as Session
    from assay.api.store import collect_garbage as collect_garbage
    from assay.api.store import verify_store as verify_store
    from assay.api.trace import Trace as Trace
    from assay.api.trace import trace as trace
    from assay.errors import AssayError as AssayError
    from assay.errors import InvalidModelError as InvalidModelError
    from assay.errors import StorageError as StorageError
    from assay.errors import UsageError as UsageError
    from assay.fidelity.history.accepted import Acceptance as Acceptance
    from assay.fidelity.results import Agreement as Agreement
    from assay.fidelity.results import BaselineResult as BaselineResult
    from assay.fidelity.results import ErrorPoint as ErrorPoint
    from assay.fidelity.results import ExampleResult as ExampleResult
    from assay.fidelity.results import Located as Located
    from assay.fidelity.results import ModelResult as ModelResult
    from assay.fidelity.results import NodeCost as NodeCost
    from assay.fidelity.results import Placement as Placement
    from assay.fidelity.results import Provenance as Provenance
    from assay.fidelity.results import Regression as Regression
    from assay.fidelity.results import Run as Run
    from assay.fidelity.results import StoredValue as StoredValue
    from assay.fidelity.results import TargetResult as TargetResult
    from assay.fidelity.verdicts import Measurement as Measurement
    from assay.fidelity.verdicts import Status as Status
    from assay.fidelity.verdicts import Verdict as Verdict
    from assay.flows.cluster.worker import worker as worker
    from assay.flows.cluster.worker_plan import WorkerPlan as WorkerPlan
    from assay.flows.nightly import nightly as nightly
    from assay.flows.prefect.serve import Schedule as Schedule
    from assay.flows.prefect.serve import Serving as Serving
    from assay.flows.prefect.serve import serve as serve
    from assay.flows.report import make_report as make_report
    from assay.flows.upload import upload as upload
    from assay.formats.onnx_import.redaction import WeightSummary as WeightSummary
    from assay.protocol.findings import Finding as Finding
    from assay.report.records import AcceptedRegression as AcceptedRegression
    from assay.report.records import Event as Event
    from assay.report.records import FleetSummary as FleetSummary
    from assay.report.records import Report as Report
    from assay.report.records import Unjudged as Unjudged
    from assay.rules.check import CheckReport as CheckReport
    from assay.rules.explain import RuleDescription as RuleDescription
    from assay.rules.explain import describe_rules as describe_rules
    from assay.rules.fixes import Fix as Fix
    from assay.rules.fixes import fix as fix
    from assay.rules.optimize.blockers import Blocker as Blocker
    from assay.rules.optimize.boundary import Boundary as Boundary
    from assay.rules.optimize.boundary import BoundaryValue as BoundaryValue
    from assay.rules.optimize.report import QuantizationEntry as QuantizationEntry
    from assay.rules.optimize.report import TargetReport as TargetReport
    from assay.runtime.engines.ort.wheels import install_runtime as install_runtime
    from assay.settings import InputSettings as InputSettings
    from assay.settings import ModelSettings as ModelSettings
    from assay.settings import Settings as Settings
    from assay.settings import TargetSettings as TargetSettings
    from assay.settings_file import load_settings as load_settings
    from assay.storage.collection import Collection as Collection
    from assay.storage.runs import load_run as load_run
    from assay.storage.verification import StoreFault as StoreFault
    from assay.storage.verification import Verification as Verification
    from assay.tasks.trace.findings import NodeTime as NodeTime
    from assay.tasks.trace.findings import NonFinite as NonFinite
    from assay.tasks.upload.results import Download as Download
    from assay.tasks.upload.results import DownloadedFile as DownloadedFile
    from assay.tasks.upload.results import FileFailure as FileFailure
    from assay.tasks.upload.results import Upload as Upload
    from assay.tasks.upload.results import UploadedBundle as UploadedBundle
    from assay.tasks.upload.results import UploadedFile as UploadedFile

# Each name is imported on first use, so that `assay --help` and `assay check` start without Dask.
_EXPORTS = {
    "errors": ["AssayError", "InvalidModelError", "StorageError", "UsageError"],
    "fidelity.history.accepted": ["Acceptance"],
    "fidelity.results": [
        "Agreement",
        "BaselineResult",
        "ErrorPoint",
        "ExampleResult",
        "Located",
        "ModelResult",
        "NodeCost",
        "Placement",
        "Provenance",
        "Regression",
        "Run",
        "StoredValue",
        "TargetResult",
    ],
    "fidelity.verdicts": ["Measurement", "Status", "Verdict"],
    "api.accept": ["accept"],
    "api.import_model": ["Imported", "import_model"],
    "api.check": ["check", "elaborate"],
    "api.compare": ["Comparison", "compare"],
    "api.demo.nights": ["demo"],
    "api.doctor": ["Checkup", "Diagnosis", "doctor"],
    "api.export_model": ["export_model"],
    "api.inspect": ["Inspection", "OperatorSummary", "PortSummary", "inspect"],
    "flows.nightly": ["nightly"],
    "flows.report": ["make_report"],
    "flows.prefect.serve": ["Schedule", "Serving", "serve"],
    "flows.cluster.worker_plan": ["WorkerPlan"],
    "flows.cluster.worker": ["worker"],
    "api.session": ["Session"],
    "api.run": ["ModelRun", "run"],
    "formats.onnx_import.redaction": ["WeightSummary"],
    "api.download": ["download"],
    "api.store": ["collect_garbage", "verify_store"],
    "tasks.upload.results": [
        "Download",
        "DownloadedFile",
        "FileFailure",
        "Upload",
        "UploadedBundle",
        "UploadedFile",
    ],
    "flows.upload": ["upload"],
    "api.trace": ["Trace", "trace"],
    "protocol.findings": ["Finding"],
    "report.records": ["AcceptedRegression", "Event", "FleetSummary", "Report", "Unjudged"],
    "rules.check": ["CheckReport"],
    "rules.explain": ["RuleDescription", "describe_rules"],
    "rules.fixes": ["Fix", "fix"],
    "rules.optimize.blockers": ["Blocker"],
    "rules.optimize.boundary": ["Boundary", "BoundaryValue"],
    "rules.optimize.report": ["QuantizationEntry", "TargetReport"],
    "runtime.engines.ort.wheels": ["install_runtime"],
    "settings": ["InputSettings", "ModelSettings", "Settings", "TargetSettings"],
    "settings_file": ["load_settings"],
    "storage.collection": ["Collection"],
    "storage.runs": ["load_run"],
    "storage.verification": ["StoreFault", "Verification"],
    "tasks.trace.findings": ["NodeTime", "NonFinite"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = ["__version__", *_MODULES]

if not TYPE_CHECKING:  # A type checker would take this as leave to use any name.

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'assay' has no attribute {name!r}")
        return getattr(_import_module(f"assay.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
