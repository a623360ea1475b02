"""The two command lines. They parse arguments and print; the work is done in the layers below.

    app.py       `bin/app`, which runs and operates one app. Its commands are in `commands/`.
    project.py   `forj`, which works on the source: see `authoring.py`, `checks.py` and `dev/`.

A command's docstring is its `--help`. Slow imports are made inside the commands that need them.
"""
