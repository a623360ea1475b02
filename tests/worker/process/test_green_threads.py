"""A worker needs real threads."""

import pytest


@pytest.mark.parametrize("flags", [(), ("--processes", "1")])
def test_gevents_monkey_patching_is_refused_by_name(shop, flags):
    source = """
        from gevent import monkey
        monkey.patch_all()
        import forj

        @forj.job("do:nothing")
        def nothing() -> None: ...
    """
    shop.write({"shop/jobs.py": source}).generate()
    assert "gevent has monkey-patched" in shop.app("worker", *flags, status=2).stderr
