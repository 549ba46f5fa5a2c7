"""Running a user's own function: what it is handed, what it must hand back, and the call itself."""
