"""The way from flags, TOML and the environment to a command's options."""

from felloe.settings.flags import Flag, Setting, grouped_settings, settings_of
from felloe.settings.ignore import IgnoreList, unused_patterns
from felloe.settings.layers import COMMON_SETTINGS, Layer, LoadedSettings, load_settings, read_project_table
from felloe.settings.options import Jobs, Options
from felloe.settings.tables import Table, check_format, convert, read_toml

__all__ = [
    "COMMON_SETTINGS",
    "Flag",
    "IgnoreList",
    "Jobs",
    "Layer",
    "LoadedSettings",
    "Options",
    "Setting",
    "Table",
    "check_format",
    "convert",
    "grouped_settings",
    "load_settings",
    "read_project_table",
    "read_toml",
    "settings_of",
    "unused_patterns",
]
