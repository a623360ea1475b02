"""Dramatiq: threads, acks after the handler, default middleware, no results."""

import signal
import time

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from probe import PAUSE, URL, hit

broker = RedisBroker(url=URL)
dramatiq.set_broker(broker)


@dramatiq.actor
def job(user_id, template):
    if PAUSE:
        time.sleep(PAUSE)
    hit(user_id, template)


def enqueue(payload):
    job.send(**payload)


def work(concurrency):
    broker.emit_after("process_boot")
    worker = dramatiq.Worker(broker, worker_threads=concurrency)
    # The consumer sleeps whenever its prefetch (default: 2 x threads) is full.
    worker.queue_prefetch = 1000
    worker.start()
    signal.pause()
