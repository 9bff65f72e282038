"""Reading the gradebook that an instructor exports from a learning management system (LMS)."""
