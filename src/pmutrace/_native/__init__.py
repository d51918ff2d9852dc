"""The C that runs once per event, one extension module per folder."""
