import pytest

from forj.codegen.config.reader import load_project
from forj.codegen.scaffold.draft import drafting
from forj.codegen.scaffold.make import add_job, add_queue
from forj.core.errors import ConfigError
from tests.support.files import snapshot
from tests.support.projects import TOOLS

HEAD = '[project]\nname = "shop"  # ours\n'


def make(project, add, *arguments):
    with drafting(project.root) as draft:
        add(draft, load_project(project.root), *arguments)


def test_scaffolded_handlers_satisfy_mypy_and_ruff(shop):
    for name in ("import:class", "base:model", "Écrire.re-çu", "reports:" + "quarterly_" * 4 + "x"):
        make(shop, add_job, name, "emails")
    shop.run(TOOLS / "mypy", "--strict", "shop/jobs")
    shop.run(TOOLS / "ruff", "check", "--extend-select", "B,E,I,RUF,SIM,UP", "shop/jobs")
    shop.run(TOOLS / "ruff", "format", "--check", "shop/jobs")


@pytest.mark.parametrize(
    ("add", "arguments", "message"),
    [
        (add_job, ("class", "default"), "not a valid job name"),
        (add_job, ('a:b")\nimport os', "default"), "not a valid job name"),
        (add_job, ("../a:b", "default"), "not a valid job name"),
        (add_job, ("a::b", "default"), "not a valid job name"),
        (add_job, ("a:" + "b" * 300, "default"), "too long"),
        (add_job, ("a:b", "emials"), 'did you mean "emails"'),
        (add_job, ("old.one", "default"), 'taken by the job "old:one" at shop/old.py:2'),
        (add_job, ("former:name", "default"), "is taken"),
        (add_job, ("my:file", "default"), "shop/jobs/my_file.py already exists"),
        (add_job, ("not:scanned", "default"), "would not be scanned"),
        (add_queue, ("Emails", 1), "not a valid queue name"),
        (add_queue, ("a]\nb", 1), "not a valid queue name"),
        (add_queue, ("emails", 1), "already exists"),
        (add_queue, ("default", 1), "already exists"),
    ],
)
def test_refusals_write_nothing(shop, add, arguments, message):
    old = 'import forj\n@forj.job("old:one", aliases=("former:name",))\ndef one() -> None: ...\n'
    shop.write({"shop/old.py": old, "shop/jobs/my_file.py": "mine = 1\n"})
    shop.edit("pyproject.toml", "[tool", '[tool.forj]\nexclude = ["**/not_*"]\n[tool')
    before = snapshot(shop.root)
    with pytest.raises(ConfigError, match=message):
        make(shop, add, *arguments)
    assert snapshot(shop.root) == before


def test_usage_errors_and_help_are_whole(shop):
    """Older releases of typer let a missing argument through, and escaped the brackets."""
    assert "Missing argument" in shop.forj("make:job", status=2).stderr
    assert " [default: default]" in shop.forj("make:job", "--help").stdout


def test_a_broken_project_gets_no_queue(shop):
    before = snapshot(shop.write({"shop/a.py": "import forj\ndef ("}).root)
    assert "shop/a.py:2" in shop.forj("make:queue", "reports", status=1).stderr
    assert snapshot(shop.root) == before


@pytest.mark.parametrize(
    "text",
    [
        HEAD + "[tool.forj]\nqueues = { a = { workers = 1 } }  # why\n",
        HEAD + "[tool.forj]\nqueues.a.workers = 1\n",
        HEAD + "[tool.forj.queues]\na = { workers = 1 }",
        HEAD + "[tool]\nforj = { queues = { a = { workers = 1 } } }\n",
        HEAD + "[tool]\nforj.queues = { a.workers = 1 }\n",
        "tool.forj.queues.a.workers = 1\n" + HEAD,
        "tool = { forj.queues.a.workers = 1 }\n" + HEAD,
        "[tool.forj.queues.a]\r\nworkers = 1\n" + HEAD + "[tool.forj]\r\n",
    ],
)
def test_any_spelling_of_the_table_takes_a_queue(shop, text):
    make(shop.write({"pyproject.toml": text.encode()}), add_queue, "b", 2)
    queues = load_project(shop.root).main_app.queues
    assert {queue.name: queue.workers for queue in queues} == {"a": 1, "b": 2, "default": 10}
    edited = iter((shop.root / "pyproject.toml").read_bytes())
    assert all(byte in edited for byte in text.encode())


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_queue_joins_the_others_and_the_file_keeps_its_form(shop, encoding, newline):
    def saved(addition):
        text = f"{HEAD}\n[tool.forj.queues.a]\nworkers = 1\n{addition}\n# Lint é\n[tool.ruff]\n"
        return text.replace("\n", newline).encode(encoding)

    make(shop.write({"pyproject.toml": saved("")}), add_queue, "b", 2)
    edited = (shop.root / "pyproject.toml").read_bytes()
    assert edited == saved("\n[tool.forj.queues.b]\nworkers = 2\n")
