"""`forj generate`: reads an app's source, and writes its wiring. It never imports the app.

`generate.py` runs the stages in this order. Each imports only those before it.

    config/     the `[tool.forj]` table of pyproject.toml
    source/     find the Python files, and parse them; read the lock file
    resolve/    work out what a name, an annotation or a constant stands for
    scan/       read each job, provider, hook, service and middleware into a declaration
    workflows/  read the steps in a workflow's handler
    validate/   check the declarations against each other, and give each parameter its provider
    emit/       render the templates, and write the files that differ
    cache/      let a later run skip the work whose inputs have not changed

The other commands build on it:

    lock/       `forj lock`, which records the shape of stored jobs and refuses breaking changes
    check.py    `forj check`, with `type_errors.py` for its run of mypy
    celery/     `forj import:celery`
    scaffold/   `forj init`, `make:job` and `make:queue`
"""
