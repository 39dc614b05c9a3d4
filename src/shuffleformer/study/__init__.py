"""What the frozen features of a data set say before training: its groups, and how its images are best shown."""
