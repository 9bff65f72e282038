"""Grading a class. An answer goes intake → marking → gradebook → reports."""
