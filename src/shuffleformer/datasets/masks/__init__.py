"""A class for each pixel: from mask files, or drawn from outlines."""
