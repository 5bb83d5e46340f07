"""What runs in the sandbox. A job takes the state, works in its current directory, and returns plain data."""
