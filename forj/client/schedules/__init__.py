"""Schedules that are set at run time, and the job that any schedule's tick makes.

clients     `jobs.schedules`, async and blocking
info        what `get` and `list` return
changes     sets, pauses and deletes a schedule, and moves it between queues
reading     finds schedules, by id or in order
records     a schedule as its queue stores it
tick_jobs   makes a tick's job

Workers fire them: see `forj.worker.maintenance.stored_schedules`.
"""
