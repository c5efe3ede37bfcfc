"""Reading configs and tables, and writing results."""
