"""An order may take three days. Its tests take milliseconds."""

from collections.abc import Iterator
from pathlib import Path

import forj
import pytest

from shop.database import connection
from shop.orders import APPROVAL, Approval, Charge, Order, Sale
from shop.settings import Settings
from shop.wiring.testing import Harness, harness

ORDER = Order(product="Teapot", quantity=1, cents=3400)


@pytest.fixture
def settings(tmp_path: Path) -> Settings:
    return Settings(data_folder=tmp_path)


@pytest.fixture
def test(settings: Settings) -> Iterator[Harness]:
    with harness(settings=settings) as opened:
        opened.stop_schedules()
        yield opened


def payments(settings: Settings) -> list[int]:
    with connection(settings) as database:
        return [
            cents
            for (cents,) in database.execute(
                "SELECT cents FROM payments ORDER BY rowid"
            )
        ]


def test_an_approved_order_keeps_its_charge(test: Harness) -> None:
    charge = Charge(id="ch_1", cents=3400)
    test.fake(test.jobs.payments_charge).returns(charge)
    order = test.sync_jobs.orders_fulfil.dispatch(ORDER)
    test.drain(over="2d")
    assert test.waiting_for(order) == ["approval"]

    order.signal(APPROVAL, Approval(by="ops"))
    test.drain()
    assert order.result() == Sale(charge=charge, approved_by="ops")
    assert test.dispatched(test.jobs.payments_refund) == []


def test_an_order_that_is_left_for_three_days_is_refunded(
    test: Harness, settings: Settings
) -> None:
    order = test.sync_jobs.orders_fulfil.dispatch(ORDER)
    test.drain(over="3d")
    assert order.result() is None
    assert payments(settings) == [3400, -3400]


def test_a_refused_order_is_refunded_at_once(test: Harness, settings: Settings) -> None:
    order = test.sync_jobs.orders_fulfil.dispatch(ORDER)
    order.signal(APPROVAL, Approval(by="ops", is_granted=False))
    test.drain()
    assert payments(settings) == [3400, -3400]


def test_a_declined_card_fails_the_order(test: Harness) -> None:
    test.fake(test.jobs.payments_charge).fails("the card was declined")
    test.sync_jobs.orders_fulfil.dispatch(ORDER)
    with pytest.raises(forj.JobFailed, match="declined"):
        test.drain()
    assert test.dispatched(test.jobs.payments_refund) == []
