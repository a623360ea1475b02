"""Checks an app's declarations against each other, and connects them to their providers."""
