"""Read-only SQL over an app's jobs.

This process reads the stores. DataFusion runs in another (`engine`), which can be ended whatever
it is doing, and which keeps its hundred megabytes out of the application.
"""
