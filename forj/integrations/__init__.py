"""The test harness, and the helpers for FastAPI, Django and SQLAlchemy."""
