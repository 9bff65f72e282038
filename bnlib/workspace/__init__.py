"""A learner's own copy of the course: `bnlib start` and `bnlib progress`."""
