import json
import os
import re
import shlex
import sys
from dataclasses import replace

import pytest

from forj import ConfigError
from forj.ops.systemd import systemd_units
from forj.queues.settings import load_settings
from tests.support.projects import SHOP, Project
from tests.support.servers import require_program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="systemd runs only on Linux")


def verified(project, units):
    """What systemd makes of the first unit, once it has no complaint of any."""
    paths = [project.scratch / unit["file"] for unit in units]
    for path, unit in zip(paths, units, strict=True):
        path.write_text(unit["text"])
    command = [require_program("systemd-analyze"), "verify", "--man=no"]
    assert project.run(*command, *paths).stderr == ""
    return project.run(*command, paths[0], env={"SYSTEMD_LOG_LEVEL": "debug"}).stdout


@pytest.mark.parametrize("name", ["plain", "my shop 100%n é", "a $HOME ${b} \"c\" 'd' \\e "])
def test_systemd_reads_the_units_as_they_are_meant(tmp_path, name):
    shop = Project(tmp_path / name, tmp_path).write(SHOP).generate()
    env = {"QUEUE_URL": "redis://:hunter2@queue.invalid", "QUEUE_SHUTDOWN_TIMEOUT": "1m"}
    units = json.loads(shop.app("about", "--emit", "systemd", "--json", env=env).stdout)
    assert [unit["file"] for unit in units] == ["shop-default.service", "shop-emails.service"]
    text = units[0]["text"]
    assert "hunter2" not in text
    assert "QUEUE_SHUTDOWN_TIMEOUT, QUEUE_URL\nEnvironmentFile=/etc/shop/environment\n" in text

    read = verified(shop, units)
    for line in ("TimeoutStopSec: 1min 40s", "KillMode: mixed", "Restart: always"):
        assert line in read
    assert f"WorkingDirectory: {shop.root}\n" in read
    assert f"Environment: FORJ_PYTHON={sys.executable}\n" in read
    # systemd shows a command as a shell would take it, and turns $$ into $ only when it runs it.
    shown = re.search("Command Line: (.*)", read)[1].replace("\\$", "$").replace("$$", "$")
    *launcher, queue_flag, queue = shlex.split(shown)
    assert (launcher[-2:], queue_flag, queue) == (
        [f"{shop.root}/bin/app", "worker"],
        "--queue",
        "default",
    )
    assert "--burst" in shop.run(*launcher, "--help", cwd="/").stdout


def test_one_unit_is_a_whole_file(lab):
    text = lab.app("about", "--emit", "systemd", "-q", "low").stdout
    assert "worker --queue low" in verified(lab, [{"file": "lab-low.service", "text": text}])
    assert "needs --emit" in lab.app("about", "-q", "low", status=2).stderr


def test_an_installed_app_runs_as_a_module(lab, monkeypatch):
    app = lab.jobs._manager().settings.app
    monkeypatch.setenv("QUEUE_URL", "redis://queue.invalid")
    read = verified(lab, systemd_units(load_settings(replace(app, root=None)), ["low"]))
    assert f"Command Line: {sys.executable} -P -m lab.wiring worker --queue low\n" in read
    assert "WorkingDirectory: /\n" in read


def test_the_file_of_variables_is_optional_where_the_shell_sets_none(lab, monkeypatch):
    monkeypatch.delenv("QUEUE_URL")
    (unit,) = systemd_units(load_settings(lab.jobs._manager().settings.app), ["low"])
    assert "\nEnvironmentFile=-/etc/lab/environment\n" in unit["text"]


def test_a_path_with_a_line_break_is_refused(lab, tmp_path):
    (root := tmp_path / f"a{os.linesep}User=root").mkdir()
    with pytest.raises(ConfigError, match="plainer path"):
        systemd_units(load_settings(replace(lab.jobs._manager().settings.app, root=root)))
