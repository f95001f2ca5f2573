"""Choosing versions that go together."""
