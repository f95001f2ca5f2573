"""`felloe verify --env`: the checks of a set of wheels, on what is installed."""

from felloe.verify.environment.diagnosis import verify_environment

__all__ = ["verify_environment"]
