"""`gs://` over a file system in memory. Orbax has a client of its own, so runs are not here."""

import http.server
import json
import shutil
import threading
from pathlib import Path
from unittest import mock

import pytest
from gcsfs.retry import validate_response
from google.auth.exceptions import RefreshError

from hast_jax.core.bucket_errors import reaching_buckets
from hast_jax.core.storage import stored_path
from hast_jax.errors import UserError
from hast_jax.runs.metrics_log import MetricsLog
from tests.command_line import contents, start
from tests.memory_bucket import mount_bucket

LOGIN = "gcloud auth application-default login"


@pytest.fixture
def bucket(monkeypatch):
    return mount_bucket(monkeypatch)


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
    monkeypatch.setattr("hast_jax.runs.metrics_log.SummaryWriter", mock.MagicMock())
    for first, steps in ((0, [1, 2, 3]), (2, [3, 4])):
        log = MetricsLog(stored_path("gs://b/run"), first, generated=False)
        for step in steps:
            log.write(step, "hast", {"loss": first})
        log.flush()
    lines = map(json.loads, bucket.cat("gs://b/run/metrics.jsonl").splitlines())
    assert [(line["step"], line["loss"]) for line in lines] == [(1, 0), (2, 0), (3, 2), (4, 2)]


def test_a_name_that_a_bucket_would_misread_is_refused(cli, bucket):
    assert "for a pattern" in cli.error("--config", "demo", "--workdir", "gs://b/exp [v2]")


def answer(status, message):
    """Raises what gcsfs makes of that reply."""
    content = json.dumps({"error": {"code": status, "message": message}})
    return lambda: validate_response(status, content, "b/b/o")


def expired_login():
    raise RefreshError("invalid_grant: Token has been expired or revoked.")


@pytest.mark.parametrize(
    ("reply", "cure"),
    [
        (answer(401, "Anonymous caller does not have access."), LOGIN),
        (expired_login, LOGIN),
        (answer(403, "me@example.com does not have access."), "access to the bucket"),
        (answer(400, "The name is invalid."), "Check the address"),
        (answer(502, ""), "the network"),
        (answer(503, "Backend Error"), "Backend Error"),
    ],
)
@pytest.mark.parametrize(
    "command",
    [
        ("prepare", "--config", "hacan_hast", "--config.data.data_dir=gs://b/d"),
        ("evaluate", "--workdir", "gs://b/run"),
    ],
)
def test_a_refusal_of_the_bucket_is_one_line_with_its_cure(cli, bucket, command, reply, cure):
    bucket.exists = lambda path: reply()
    assert cure in cli.error(*command) and len(cli.messages.splitlines()) == 1


class Unauthorised(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(401, explain="Anonymous caller")


def test_the_real_client_without_a_login_prints_one_line():
    with http.server.HTTPServer(("127.0.0.1", 0), Unauthorised) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        # These keep gcsfs from every other address: a login's, a VM's metadata, and Google's gRPC.
        only_here = {
            "STORAGE_EMULATOR_HOST": f"http://{address}",
            "FSSPEC_GCS_TOKEN": "anon",
            "GCE_METADATA_HOST": address,
            "NO_GCE_CHECK": "true",
            "GCSFS_NO_TELEMETRY": "1",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "no_proxy": "127.0.0.1",
        }
        flags = "--config", "hacan_hast", "--config.data.data_dir=gs://b/d"
        process = start("prepare", *flags, **only_here)
        _, messages = process.communicate(timeout=120)
        server.shutdown()
    (line,) = messages.splitlines()
    assert process.returncode == 1 and LOGIN in line


def test_a_lost_login_is_not_taken_for_a_damaged_file():
    def restore():
        try:
            answer(401, "Invalid Credentials")()
        except Exception as error:
            raise UserError("The checkpoint is damaged.") from error

    with pytest.raises(UserError, match=LOGIN), reaching_buckets():
        restore()
    with pytest.raises(ValueError, match="a bug"), reaching_buckets():
        raise ValueError("a bug")


def test_the_guide_lists_the_login():
    assert LOGIN in (Path(__file__).parents[2] / "launch" / "README.md").read_text()
