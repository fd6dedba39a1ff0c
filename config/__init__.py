"""Typed settings from TOML, the environment and flags."""
