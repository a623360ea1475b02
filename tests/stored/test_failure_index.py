"""The index of failures is made by the migration, and again by a recovery."""

import json

from forj.core.records import Header
from forj.drivers.protocol.inspection import Everything
from tests.drivers.queue import AWKWARD
from tests.drivers.sqlite.test_corruption import damage
from tests.drivers.test_failures import counted, fail
from tests.support.stores import on_durable_stores


@on_durable_stores
def test_failures_of_format_1_are_counted_with_later_ones(lab, store, store_url, connect):
    store.load(1)
    assert "queue:migrate" in lab.app("queue:failed", "--groups", status=1).stderr
    lab.app("queue:migrate")
    (group,) = json.loads(lab.app("queue:failed", "--groups", "--json").stdout)
    assert (group["last_id"], group["error"]) == ("failed", "ValueError: it broke")

    queue = connect(store_url, "lab.default")
    queue.jobs.cancel([row.id for row in queue.browse(Everything())])
    fail(queue, {"same": group["error"], "other": "ValueError: too"}, Header(group["name"]))
    assert {group["error"]: 2, "ValueError: too": 1} in counted(queue)


def test_a_recovery_counts_them_again(lab, store_url, connect):
    queue = connect(store_url, "lab.default")
    fail(queue, {"a": f"E: {AWKWARD}", "b": "E: 2", "c": "E: 2"})
    before = queue.pages("causes")
    queue.driver.close()
    damage(lab, "forj_causes")
    lab.app("queue:recover")
    assert (queue.pages("causes"), counted(queue)) == (before, [{f"E: {AWKWARD}": 1, "E: 2": 2}])
