"""One image: finding it, decoding it and preparing it for a model."""
