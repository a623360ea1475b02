import forj


@forj.job("errands:sweep")
def sweep() -> None:
    """An ordinary job, beside the tasks."""
