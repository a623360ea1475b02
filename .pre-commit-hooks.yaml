# Both hooks run in the project's own environment, not in one that pre-commit builds: `check`
# imports the project, and `generate` must write what the project's version of forj would.
# `check` needs mypy there, which forj's `tools` extra brings.
# They always run, because pre-commit's list of files leaves out a deleted handler.
- id: forj-generate
  name: forj generate
  description: Bring the wiring up to date with the declarations.
  entry: forj generate
  language: system
  pass_filenames: false
  always_run: true
  stages: [pre-commit, pre-merge-commit, manual]
  minimum_pre_commit_version: 3.2.0
- id: forj-check
  name: forj check
  description: Check the wiring, the payload types, forj.lock and the project's types.
  entry: forj check
  language: system
  pass_filenames: false
  always_run: true
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: 3.2.0
