"""Verifying what is really installed, for which this machine's libraries count."""

from felloe.verify.environment.diagnosis import diagnose, verify_environment

__all__ = ["diagnose", "verify_environment"]
