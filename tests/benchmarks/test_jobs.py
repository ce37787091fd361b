"""Jobs that share the cores of a machine."""

import os
import threading

import pytest

from benchmarks.jobs import run_jobs


@pytest.mark.parametrize("at_once", [2, 5])
def test_a_job_that_waits_leaves_its_cores_to_a_later_one(monkeypatch, at_once):
    bound, cores, ended, later_ended = threading.local(), {}, [], threading.Event()
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3, 7})
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, own: setattr(bound, "cores", own))

    def run(name):
        cores[name] = bound.cores
        if name == "first":
            assert later_ended.wait(10)
        ended.append(name)
        later_ended.set()

    *_, last = run_jobs({"first": "", "next": "first", "later": ""}, run, at_once)
    assert last == "next"
    assert ended == ["later", "first", "next"]
    assert sorted([cores["first"], cores["later"]]) == [[3], [7]]
