"""Which package a file on this machine belongs to: a wheel, conda's, the system's, or just a folder."""

from felloe.owners.lookup import Owners
from felloe.owners.package import Kind, Package

__all__ = ["Kind", "Owners", "Package"]
