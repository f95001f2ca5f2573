"""Choosing a set. The result is a `Choice`, and nothing is installed or written."""
