"""The life of a recording, from its settings to a finished trace."""
