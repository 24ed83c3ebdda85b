"""The parts of build_codes.py that derive one table from another."""
