"""The two caches in `.forj/` that make a repeated `forj generate` quick. Deleting them is safe.

The build cache (`build.py`) ends a run at once if nothing that matters has changed, or only jobs'
policies have (`policies.py`). Otherwise the summary cache, which holds the scanner's `Summary` of
each file, saves parsing unchanged files that declare nothing, and plain functions in the others.
"""
