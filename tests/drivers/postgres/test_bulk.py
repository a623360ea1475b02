"""Changes that are made row by row do the same when they travel as one statement."""

from forj.drivers.postgres.bulk import merged
from tests.drivers.queue import AWKWARD

SELECT = "SELECT seq, text, data FROM forj.things ORDER BY seq"
INSERT = "INSERT INTO forj_things VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
UPDATE = "UPDATE forj_things SET text = ? WHERE seq = ?"
COPY = "INSERT INTO forj_things SELECT ?, text, coalesce(?, data) FROM forj_things WHERE seq = ?"
CHANGES = [
    *(
        (INSERT, (seq, text, b'\x00\\"'))
        for seq, text in enumerate(["NULL", "", AWKWARD, "\\", "x"])
    ),
    (INSERT, (0, "a duplicate", b"")),
    *((UPDATE, row) for row in [("first", 3), ("last", 3), ("nobody's", 9)]),
    *((COPY, (10 + seq, None, seq)) for seq in (0, 2)),
    *(("DELETE FROM forj_things WHERE seq = ?", (seq,)) for seq in (4, 9)),
]


def test_merged_changes_leave_the_same_rows(queue, postgres_server):
    queue.push("which makes the schema")
    postgres_server.run("CREATE TABLE forj.things (seq int PRIMARY KEY, text text, data bytea)")
    outcomes = []
    for is_one_by_one in (True, False):
        postgres_server.run("TRUNCATE forj.things")
        with queue.driver.database.transaction("write", queue.name) as transaction:
            for sql, parameters in CHANGES:
                transaction.execute(sql, parameters)
                if is_one_by_one:
                    transaction.query("SELECT 1")
        outcomes.append(postgres_server.run(SELECT))
    assert outcomes[0] == outcomes[1]
    assert [text for _, text, _ in outcomes[0]] == ["NULL", "", AWKWARD, "last", "NULL", AWKWARD]
    assert len(list(merged(CHANGES))) == 4


def test_what_cannot_be_merged_goes_as_it_is():
    with_nulls = [(UPDATE, ("a", 1)), (UPDATE, (None, 2))]
    counting = [("UPDATE forj_things SET n = n + ? WHERE seq = ?", (1, 1))] * 2
    assert list(merged(with_nulls + counting)) == with_nulls + counting
