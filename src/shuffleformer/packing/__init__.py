"""The packaged weights, from their packed files to arrays. Nothing here imports torch."""
