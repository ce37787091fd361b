"""`gs://` over a file system in memory. Orbax has a client of its own, so runs are not here."""

import json
import shutil
from pathlib import Path
from unittest import mock

import pytest
from etils.epath import backend
from fsspec.implementations.memory import MemoryFileSystem

from hast_jax.storage import stored_path
from hast_jax.training.metrics_log import MetricsLog
from tests.command_line import contents


class Bucket(MemoryFileSystem):
    cachable = False

    def __init__(self):
        super().__init__()
        self.store, self.pseudo_dirs = {}, [""]

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs://"))


@pytest.fixture
def bucket(monkeypatch):
    bucket = Bucket()
    monkeypatch.setattr(type(backend.fsspec_backend), "_get_filesystem", lambda *_: bucket)
    monkeypatch.setattr("hast_jax.storage.find_spec", lambda name: True)
    return bucket


def test_prepared_data_reaches_another_machine(cli, bucket, source_copy, tmp_path, monkeypatch):
    def prepare_on(machine, *flags):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))
        return cli.result(
            "prepare", "--config", "hacan_hast", "--config.data.data_dir=gs://b/d", *flags
        )

    first = prepare_on("first", f"--config.data.source_dir={source_copy}")
    shutil.rmtree(source_copy)
    second = prepare_on("second")
    for key in ("dialogs_dir", "images_dir"):
        there, here = (contents(Path(report["val"][key])) for report in (first, second))
        assert {path.name: there[path] for path in there} == {
            path.name: here[path] for path in here
        }
        assert all(tmp_path / "second" in path.parents for path in here)


def test_the_log_continues_after_its_checkpoint(bucket, monkeypatch):
    monkeypatch.setattr("hast_jax.training.metrics_log.SummaryWriter", mock.MagicMock())
    for start, steps in ((0, [1, 2, 3]), (2, [3, 4])):
        log = MetricsLog(stored_path("gs://b/run"), start, generated=False)
        for step in steps:
            log.write(step, "hast", {"loss": start})
        log.flush()
    lines = map(json.loads, bucket.cat("gs://b/run/metrics.jsonl").splitlines())
    assert [(line["step"], line["loss"]) for line in lines] == [(1, 0), (2, 0), (3, 2), (4, 2)]


def test_a_name_that_a_bucket_would_misread_is_refused(cli, bucket):
    assert "for a pattern" in cli.error("--config", "demo", "--workdir", "gs://b/exp [v2]")
