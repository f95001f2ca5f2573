from felloe.bundle import BundleOptions as BundleOptions
from felloe.bundle import bundle_wheel as bundle_wheel
from felloe.errors import DefectError as DefectError
from felloe.errors import Error as Error
from felloe.findings import Finding as Finding
from felloe.inspect import Inspection as Inspection
from felloe.inspect import inspect_path as inspect_path
from felloe.rewrite import MergeOptions as MergeOptions
from felloe.rewrite import RelocateOptions as RelocateOptions
from felloe.rewrite import Result as Result
from felloe.rewrite import RetagOptions as RetagOptions
from felloe.rewrite import retag_wheel as retag_wheel
from felloe.rewrite.merge import merge_wheels as merge_wheels
from felloe.rewrite.relocate import relocate_wheel as relocate_wheel
from felloe.sdk import Sdk as Sdk
from felloe.sdk import find_sdk as find_sdk
from felloe.slim import SlimOptions as SlimOptions
from felloe.slim import SlimResult as SlimResult
from felloe.slim import SplitOptions as SplitOptions
from felloe.slim import slim_wheel as slim_wheel
from felloe.slim import slim_wheels as slim_wheels
from felloe.slim import split_wheels as split_wheels
from felloe.verify.environment import verify_environment as verify_environment
from felloe.verify.options import VerifyOptions as VerifyOptions
from felloe.verify.report import Verification as Verification
from felloe.verify.wheels import verify_wheels as verify_wheels

__version__: str
