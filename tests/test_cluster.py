"""A real cluster of two worker processes, bound to loopback."""

import os
import signal
import socket
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster
from support import RGBN, leftovers, load, photo, save, shifted

import rsseg_cli
from rsseg_cli import RssegError, predict
from rsseg_cli.inference import cluster
from rsseg_cli.inference.maps import Map


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def large(tmp_path_factory, contextual):
    folder = tmp_path_factory.mktemp("large")
    scene = save(folder / "in.tif", np.tile(photo(1024, 1024, 0, 0), (1, 4, 2)), names=RGBN, tiled=True)
    return scene, load(predict(scene, folder / "out.tif", model=contextual)[0])


def after_cells(monkeypatch, count, action):
    added, add = [], Map.add

    def counted(self, cell, layers):
        add(self, cell, layers)
        added.append(cell)
        if len(added) == count:
            action()

    monkeypatch.setattr(Map, "add", counted)
    monkeypatch.setattr(cluster, "_TASK_VALUES", 2**20)
    return added


def test_a_worker_is_killed_midway_and_the_map_is_the_local_one(client, large, contextual, monkeypatch):
    victim = min(client.run(os.getpid).values())
    after_cells(monkeypatch, 2, lambda: os.kill(victim, signal.SIGKILL))
    assert np.array_equal(load(predict(large[0], model=contextual, scheduler=client.scheduler.address)[0]), large[1])
    while len(client.nthreads()) < 2:
        time.sleep(0.1)
    assert victim not in client.run(os.getpid).values()


def test_a_stopped_client_resumes(client, large, contextual, monkeypatch):
    added = after_cells(monkeypatch, 3, sys.exit)
    with pytest.raises(SystemExit):
        predict(large[0], model=contextual, scheduler=client.scheduler.address)
    before = len(added)
    assert np.array_equal(load(predict(large[0], model=contextual, scheduler=client.scheduler.address)[0]), large[1])
    assert len(added) - before <= 5 and not leftovers()


def test_many_files_are_spread_and_lend_each_other_context(client, contextual):
    for n in range(12):
        save(f"parts/{n:02}.tif", photo(200, 50, 0, 50 * n), shifted(0, 50 * n + 500 * (n > 7)), names=RGBN)
    local = predict("parts", "local/", model=contextual, confidence=True)
    spread = predict("parts", "spread/", model=contextual, confidence=True, scheduler=client.scheduler.address)
    assert len(spread) == 24 and all(np.array_equal(load(a), load(b)) for a, b in zip(local, spread, strict=True))


def test_a_worker_that_cannot_see_the_input_says_so(client, contextual, monkeypatch):
    portable = cluster._portable
    monkeypatch.setattr(cluster, "_portable", lambda block: Path("in.tif").unlink() or portable(block))
    with pytest.raises(RssegError, match=r"worker cannot see .*in\.tif"):
        predict(save("in.tif", photo()), model=contextual, scheduler=client.scheduler.address)


def test_a_worker_of_another_version_is_refused(client, contextual, monkeypatch):
    monkeypatch.setattr(rsseg_cli, "__version__", "9.9")
    with pytest.raises(RssegError, match=r"this is rsseg 9\.9"):
        predict(save("in.tif", photo()), model=contextual, scheduler=client.scheduler.address)


def test_a_scheduler_that_does_not_answer_is_named(contextual, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(RssegError, match="No Dask scheduler answers"):
            predict(save("in.tif", photo()), model=contextual, scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
