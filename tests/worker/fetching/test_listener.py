from tests.support.stores import on_stores


@on_stores("sqlite", "redis", "cluster", "postgres")
def test_a_dispatch_wakes_an_idle_worker(lab, step):
    lab.start_without_polling()
    lab.assert_woken(step())
