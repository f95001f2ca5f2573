"""Checking that an installed set fits together, imports and runs."""
