# The public names. Type checkers read this list, and so does lazy_loader, which imports each on first use.

from . import testing as testing
from ._version import __version__ as __version__
from .api.accept import accept as accept
from .api.bisect import Bisection as Bisection, TriedRelease as TriedRelease, bisect as bisect
from .api.check import check as check, elaborate as elaborate
from .api.compare import Comparison as Comparison, compare as compare
from .api.demo.nights import demo as demo
from .api.doctor import Checkup as Checkup, Diagnosis as Diagnosis, doctor as doctor
from .api.download import download as download
from .api.export_model import export_model as export_model
from .api.import_model import Imported as Imported, import_model as import_model
from .api.inspect import (
    Inspection as Inspection,
    OperatorSummary as OperatorSummary,
    PortSummary as PortSummary,
    inspect as inspect,
)
from .api.repair import Repair as Repair, RepairStep as RepairStep, repair as repair
from .api.run import ModelRun as ModelRun, run as run
from .api.session import Session as Session
from .api.store import collect_garbage as collect_garbage, verify_store as verify_store
from .api.trace import Trace as Trace, trace as trace
from .errors import (
    AssayError as AssayError,
    InvalidModelError as InvalidModelError,
    StorageError as StorageError,
    UsageError as UsageError,
)
from .fidelity.history.accepted import Acceptance as Acceptance
from .fidelity.results import (
    Agreement as Agreement,
    BaselineResult as BaselineResult,
    Cost as Cost,
    ErrorPoint as ErrorPoint,
    Evaluation as Evaluation,
    ExampleResult as ExampleResult,
    Located as Located,
    Measurement as Measurement,
    ModelResult as ModelResult,
    NodeCost as NodeCost,
    Placement as Placement,
    Provenance as Provenance,
    Regression as Regression,
    Run as Run,
    Status as Status,
    StoredValue as StoredValue,
    Subset as Subset,
    TargetResult as TargetResult,
    Verdict as Verdict,
    WorstRow as WorstRow,
)
from .flows.cluster.worker import worker as worker
from .flows.cluster.worker_plan import WorkerPlan as WorkerPlan
from .flows.gate import gate as gate
from .flows.nightly import nightly as nightly
from .flows.prefect.serve import Schedule as Schedule, Serving as Serving, serve as serve
from .flows.report import make_report as make_report
from .flows.upload import upload as upload
from .formats.onnx_import.redaction import WeightSummary as WeightSummary
from .protocol.findings import Finding as Finding
from .report.records import (
    AcceptedRegression as AcceptedRegression,
    AlreadyBad as AlreadyBad,
    Change as Change,
    Event as Event,
    FleetSummary as FleetSummary,
    Gate as Gate,
    Report as Report,
    Unjudged as Unjudged,
)
from .rules.check import CheckReport as CheckReport
from .rules.explain import RuleDescription as RuleDescription, describe_rules as describe_rules
from .rules.fixes import Fix as Fix, fix as fix
from .rules.optimize.blockers import Blocker as Blocker
from .rules.optimize.boundary import Boundary as Boundary, BoundaryValue as BoundaryValue
from .rules.optimize.report import QuantizationEntry as QuantizationEntry, TargetReport as TargetReport
from .runtime.engines.interface import Engine as Engine, EngineSession as EngineSession
from .runtime.engines.ort.wheels import install_runtime as install_runtime
from .settings import (
    InputSettings as InputSettings,
    ModelSettings as ModelSettings,
    Settings as Settings,
    TargetSettings as TargetSettings,
)
from .settings_file import load_settings as load_settings
from .storage.collection import Collection as Collection
from .storage.runs import load_run as load_run
from .storage.verification import StoreFault as StoreFault, Verification as Verification
from .tasks.trace.findings import NodeTime as NodeTime, NonFinite as NonFinite
from .tasks.upload.results import (
    Download as Download,
    DownloadedFile as DownloadedFile,
    FileFailure as FileFailure,
    Upload as Upload,
    UploadedBundle as UploadedBundle,
    UploadedFile as UploadedFile,
)
