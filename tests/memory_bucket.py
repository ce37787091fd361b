"""Serves `gs://` addresses from memory."""

from etils.epath import backend
from fsspec.implementations.memory import MemoryFileSystem


class Bucket(MemoryFileSystem):
    cachable = False

    def __init__(self):
        super().__init__()
        self.store, self.pseudo_dirs = {}, [""]

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs://"))


def mount_bucket(monkeypatch):
    bucket = Bucket()
    monkeypatch.setattr(type(backend.fsspec_backend), "_get_filesystem", lambda *_: bucket)
    monkeypatch.setattr("hast_jax.core.storage.find_spec", lambda name: True)
    return bucket
