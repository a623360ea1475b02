"""A workflow's journal, as workers, operators and SQL read it.

entries   what it holds
history   which calls were made, and what each has come to
timeline  a history, as the commands, the dashboard, SQL and the harness show it
"""
