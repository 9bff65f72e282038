"""What stock nbgrader's own commands and buttons do differently in one of our courses."""
