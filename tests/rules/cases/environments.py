"""ENVIRONMENTS.*"""

from tests.rules.builders import torch_request
from tests.rules.catalog import breaks, keeps


@breaks("ENVIRONMENTS.TORCH_REQUIRED", at="/environments/cpu/packages", each=["", "pytorch torchvision"])
@breaks("ENVIRONMENTS.PACKAGE_NAME_INVALID", says='Write "torch"', each=["Torch"])
@breaks(
    "ENVIRONMENTS.PACKAGE_NAME_INVALID", says='Write "a-b"', each=["torch a_b", "torch a.b", "torch a--b"]
)
@breaks("ENVIRONMENTS.PACKAGE_NAME_INVALID", says="pinned too", times=1, each=["torch numpy NumPy"])
@keeps(
    "ENVIRONMENTS.TORCH_REQUIRED", "ENVIRONMENTS.PACKAGE_NAME_INVALID", each=["torch", "ml-dtypes 3to2 torch"]
)
def environment_pins(packages):
    request = torch_request()
    request["environments"]["cpu"]["packages"] = dict.fromkeys(packages.split(), "2.8.0")
    return request


@breaks("ENVIRONMENTS.TORCH_REQUIRED", at="/environments/spare/packages")
def unused_environment_is_checked_too():
    request = torch_request()
    request["environments"]["spare"] = {"kind": "torch", "python": "3.12.3", "packages": {}}
    return request
