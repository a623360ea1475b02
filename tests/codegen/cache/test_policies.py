"""An edited policy reaches the wiring without a full run, exactly as a full run would write it."""

import pytest

from forj.codegen.cache.build import rewritten_files
from forj.codegen.config.reader import load_project
from forj.codegen.diagnostics import BuildFailed
from forj.codegen.emit.writing import write_changes
from forj.codegen.generate import pending_changes, plan

JOBS = """\
import functools
import forj
from shop import numbers, unused

patient = functools.partial(forj.job, timeout="1h")

@forj.job("a:one", retries=numbers.FEW, expires="1h")
def one(user: int) -> None:
    print(1)

@patient(
    "a:two",
    timeout="5s",
)
def two() -> None: ...
"""
FILES = {
    "shop/a.py": JOBS,
    "shop/numbers.py": "FEW = 1\nMANY = 9\n",
    "shop/unused.py": "SOME = 4\n",
}


def generate(shop):
    write_changes(pending_changes(load_project(shop.root), save_cache=True))
    assert plan(load_project(shop.root)).changes == []


def is_shortcut(shop):
    return rewritten_files(load_project(shop.root), save_cache=False) is not None


@pytest.mark.parametrize(
    ("old", "new", "is_quick"),
    [
        ("numbers.FEW", "7", True),
        ("numbers.FEW", "numbers.MANY, priority=3, backoff=forj.Backoff(9)", True),
        ("numbers.FEW", 'forj.Env("RETRIES", default=2)', True),
        ('    timeout="5s",\n', "", True),
        ("numbers.FEW", f'forj.Env("{"LONG" * 30}", default=2)', False),
        ("numbers.FEW", "unused.SOME", False),
        ('expires="1h"', 'expires="2h"', False),
        ('timeout="1h"', 'timeout="2h"', False),
        ('"a:two"', '"a:three"', False),
    ],
)
def test_an_edit_and_its_undoing_give_what_a_full_run_does(shop, old, new, is_quick):
    generate(shop.write(FILES))
    shop.write({"shop/a.py": JOBS.replace(old, new)})
    assert is_shortcut(shop) == is_quick
    generate(shop)
    generate(shop.write({"shop/unused.py": "SOME = 5\n"}))
    generate(shop.write({"shop/a.py": JOBS}))


@pytest.mark.parametrize("new", ["-1", "missing", "1, retries_=2", "forj.job('a:b')(print)"])
def test_a_wrong_option_is_reported(shop, new):
    generate(shop.write(FILES))
    shop.write({"shop/a.py": JOBS.replace("numbers.FEW", new)})
    with pytest.raises(BuildFailed):
        pending_changes(load_project(shop.root), save_cache=True)


def test_a_docstring_that_quotes_a_policy_is_left_alone(shop):
    quote = "Job `a:two`, on the queue `default`.\n    Policy: no retries, timeout 5s, priority 50."
    jobs = JOBS.replace("print(1)", f'"""{quote}\n    """')
    generate(shop.write(FILES | {"shop/a.py": jobs}))
    generate(shop.write({"shop/a.py": jobs.replace('"5s"', '"6s"')}))


def test_a_file_that_was_never_parsed_may_change_until_it_names_a_decorator(shop):
    generate(shop.write(FILES))
    assert is_shortcut(shop.write({"shop/unused.py": "OTHER = 1\n"}))
    shop.write({"shop/unused.py": "from shop.a import patient\npatient('a:b')(print)\n"})
    with pytest.raises(BuildFailed) as failure:
        pending_changes(load_project(shop.root), save_cache=True)
    assert "indirect-declaration" in failure.value.report()
