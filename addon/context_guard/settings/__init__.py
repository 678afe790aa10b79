"""What the user can set, where it is read from, and the bundled window table."""
