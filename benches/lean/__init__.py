"""Makes this directory a package, so that mypy tells its race.py from the one in benches."""
