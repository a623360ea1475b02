"""Hides the secrets in payloads and results from operators: in `job:show`, SQL and the dashboard.

`mask` replaces them. `finders` says where a job's types have them, or failing that `from_lock`.
"""
