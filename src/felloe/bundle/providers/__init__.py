"""Leaving libraries to other wheels: `--provided-by` and `--require-sdk`."""

from felloe.bundle.providers.advice import advise
from felloe.bundle.providers.candidates import split_provider
from felloe.bundle.providers.offers import Offers
from felloe.bundle.providers.provider import Provider
from felloe.bundle.providers.relying import list_provider_assumptions, rely_on

__all__ = ["Offers", "Provider", "advise", "list_provider_assumptions", "rely_on", "split_provider"]
