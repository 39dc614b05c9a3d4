"""Model folders: what they say, writing them, and reading them from any source."""
