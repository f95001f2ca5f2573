"""Leaving libraries to other wheels: `--provided-by` and `--require-sdk`."""

from felloe.bundle.providers.advice import advise
from felloe.bundle.providers.candidates import Provider, split_provider
from felloe.bundle.providers.connecting import connect_providers
from felloe.bundle.providers.pool import ProviderPool

__all__ = ["Provider", "ProviderPool", "advise", "connect_providers", "split_provider"]
