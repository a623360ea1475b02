"""Finds the definitions that have forj's decorators, and reads each into a declaration."""
