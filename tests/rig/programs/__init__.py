"""Small agents on the real frameworks. They run in an environment of their own."""
