"""What the names of files and folders say, and which files belong together."""
