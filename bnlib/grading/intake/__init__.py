"""From downloads to submissions: whose work each file is, and for which assignment."""
