class SettingsError(ValueError):
    """A setting that cannot be used. The message names it, and where it was found."""
