"""The error of a wrong setting. It is apart from the settings, which take long to load."""


class SettingsError(Exception):
    """A mistake in the settings. The message is complete, and meant for the operator."""
