"""The networks. Nothing here knows a file."""
