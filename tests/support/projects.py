"""Projects on disk, driven through their real commands."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

from forj.codegen.config.reader import load_project
from forj.codegen.emit.writing import write_changes
from forj.codegen.generate import plan
from tests.support.processes import freeze
from tests.support.waiting import wait_until

REPOSITORY = Path(__file__).resolve().parents[2]
TOOLS = Path(sys.executable).parent
SHOP = {
    "pyproject.toml": '[project]\nname = "shop"\n\n[tool.forj.queues.emails]\nworkers = 6\n',
    "shop/__init__.py": "",
}


class Process:
    """A command in the background, with its stdout and stderr in one file."""

    def __init__(self, command, log_path, **options):
        self._log_path = log_path
        with log_path.open("w") as log:
            self.popen = subprocess.Popen(
                command, stdout=log, stderr=log, start_new_session=True, **options
            )

    @property
    def log(self):
        return self._log_path.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.log, lambda: f"{text!r} in:\n{self.log}")
        return self

    def send(self, number):
        self.popen.send_signal(number)

    def freeze(self):
        freeze(self.popen)

    def thaw(self):
        self.send(signal.SIGCONT)

    def exit_status(self):
        wait_until(lambda: self.popen.poll() is not None, lambda: f"an exit after:\n{self.log}")
        return self.popen.returncode

    def stop(self):
        self.send(signal.SIGTERM)
        return self.exit_status()

    def kill_group(self):
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()


class Project:
    def __init__(self, root, scratch):
        self.root = root
        self.scratch = scratch
        self.env = {"FORJ_PYTHON": sys.executable}
        self._processes = []

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(
                content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode()
            )
        return self

    def read(self, name):
        return (self.root / name).read_text()

    def edit(self, name, old, new):
        text = self.read(name)
        assert old in text
        (self.root / name).write_text(text.replace(old, new))
        # Python trusts bytecode by size and whole seconds, which a quick edit can keep.
        for bytecode in (self.root / name).parent.glob("__pycache__/*.pyc"):
            bytecode.unlink()

    def generate(self):
        """In this process, which is quicker than `forj("generate")`."""
        write_changes(plan(load_project(self.root)).changes)
        return self

    def run(self, *command, env=None, status=0, cwd=None, **options):
        done = subprocess.run(
            command,
            cwd=cwd or self.root,
            env=self._environment(env),
            capture_output=True,
            text=True,
            timeout=100,
            **options,
        )
        assert done.returncode == status, f"{command}\n{done.stdout}\n{done.stderr}"
        return done

    def forj(self, *arguments, **options):
        return self.run(TOOLS / "forj", *arguments, **options)

    def app(self, *arguments, **options):
        return self.run(self.root / "bin" / "app", *arguments, **options)

    def python(self, source, **options):
        return self.run(sys.executable, "-c", dedent(source), **options)

    def spawn(self, *command, env=None):
        log_path = self.scratch / f"process-{len(self._processes)}.log"
        process = Process(command, log_path, cwd=self.root, env=self._environment(env))
        self._processes.append(process)
        return process

    def start(self, *arguments, env=None):
        return self.spawn(self.root / "bin" / "app", *arguments, env=env)

    def worker(self, *arguments, env=None):
        """Start a worker, and wait until it is ready."""
        return self.start("worker", *arguments, env=env).wait_for("Waiting for jobs")

    def close(self):
        for process in self._processes:
            process.kill_group()

    def _environment(self, extra):
        merged = {**os.environ, **self.env, **(extra or {})}
        return {name: value for name, value in merged.items() if value is not None}


def importable_copy(source, folder):
    """Copy an application, generate its wiring, and let this process import it."""
    root = folder / "project"
    shutil.copytree(source, root)
    Project(root, root).generate()
    sys.path.insert(0, str(root))
    return root
