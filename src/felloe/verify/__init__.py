"""Checks that return findings, the clean room, and inspection."""

from felloe.verify.inspection import Inspection
from felloe.verify.inspector import inspect_path
from felloe.verify.wheels import Verification, VerifyOptions, verify_wheels

__all__ = ["Inspection", "Verification", "VerifyOptions", "inspect_path", "verify_wheels"]
