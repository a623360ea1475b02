"""What a golden case cannot hold: odd bytes, links, huge expressions, the cache and git."""

import os

import pytest

from forj.codegen.config.reader import load_project
from forj.codegen.diagnostics import BuildFailed
from forj.codegen.generate import plan

JOB = 'import forj\n\n@forj.job("{}:run")\ndef run() -> None: ...\n'
CACHE = ".forj/scan-app.cache"


def job_names(project):
    [(_, found)] = plan(load_project(project.root), save_cache=True).apps
    return [job.spec.name for job in found.jobs]


@pytest.mark.parametrize(
    "data",
    [
        JOB.format("é").encode("utf-8-sig"),
        JOB.format("é").replace("\n", "\r\n").encode(),
        ("# coding: latin-1\n" + JOB.format("é")).encode("latin-1"),
        (JOB.format("é") + "type X = int\nN = " + "+".join("1" * 600)).encode(),
    ],
    ids=["bom", "crlf", "coding", "long sum in newer syntax"],
)
def test_unusual_files_are_read(shop, data):
    assert job_names(shop.write({"shop/a.py": data})) == ["é:run"]


@pytest.mark.parametrize(
    "tail", [b"\xff", b"\0", b"(" * 500, b"-" * 9999 + b"1"], ids=["byte", "nul", "deep", "deeper"]
)
def test_unreadable_source_is_a_diagnostic(shop, tail):
    with pytest.raises(BuildFailed) as failure:
        job_names(shop.write({"shop/a.py": JOB.format("a").encode() + tail}))
    assert [found.code for found in failure.value.diagnostics] == ["syntax-error"]


def test_links_neither_loop_nor_repeat_a_job(shop):
    shop.write({"shop/a.py": JOB.format("a")})
    for name, target in {"up": "..", "here": ".", "self.py": "self.py", "b.py": "a.py"}.items():
        (shop.root / "shop" / name).symlink_to(target)
    assert job_names(shop) == ["a:run"]


def test_a_change_is_seen_whatever_its_time_and_the_old_entry_goes(shop):
    path = shop.write({"shop/a.py": "#" * len(JOB.format("a"))}).root / "shop/a.py"
    assert job_names(shop) == []
    before = path.stat()
    path.write_text(JOB.format("a"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert job_names(shop) == ["a:run"]
    path.unlink()
    assert job_names(shop) == []
    assert "forj" not in shop.read(CACHE)


def test_a_corrupt_or_unwritable_cache_is_ignored(shop):
    job_names(shop.write({"shop/a.py": JOB.format("a")}))
    good = (shop.root / CACHE).read_bytes()
    for bad in (b"", b"\xff\n", good[:-9], good.replace(b"forj", b"x").replace(b"job", b"x")):
        assert job_names(shop.write({CACHE: bad})) == ["a:run"]
    (shop.root / CACHE).unlink()
    (shop.root / CACHE).mkdir()
    assert job_names(shop) == ["a:run"]


def test_only_a_real_run_writes_the_cache(shop):
    shop.forj("generate", "--check", status=1)
    assert not (shop.root / ".forj").exists()
    shop.forj("generate")
    assert (shop.root / CACHE).is_file()


def test_two_branches_that_each_add_a_job_merge_to_current_wiring(shop):
    def git(*arguments):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        shop.run("git", *identity, *arguments, env={"GIT_CONFIG_GLOBAL": os.devnull})

    def commit(*names):
        shop.write({f"shop/{name}.py": JOB.format(name) for name in names}).generate()
        git("add", ".")
        git("commit", "--message", "Add jobs")

    git("init", "--initial-branch=main")
    commit("a", "m", "z")
    git("switch", "--create", "other")
    commit("f")
    git("switch", "main")
    commit("t")
    git("merge", "--no-edit", "other")
    assert len(job_names(shop)) == 5
    assert plan(load_project(shop.root)).changes == []
