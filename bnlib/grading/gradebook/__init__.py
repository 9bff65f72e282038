"""Storing and reading marks, in nbgrader's tables and in our own."""
