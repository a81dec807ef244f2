"""The parts of tests/soak.py: what the threads do, and what is measured meanwhile."""
