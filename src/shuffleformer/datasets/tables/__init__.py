"""Text files of labels and of class names."""
