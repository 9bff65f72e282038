"""Building the solved and the blank notebooks from the lessons' sources."""
