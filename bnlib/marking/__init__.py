"""One notebook in, marks out. Nothing here knows of a class, an LMS or the gradebook."""
