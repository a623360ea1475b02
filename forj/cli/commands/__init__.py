"""The commands of `bin/app`, by subject. `forj.cli.app` gives each its name."""
