"""A checkout, and a PATH of fakes and plain tools on which no real gcloud or Slurm can be found."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tests.launch import fakes

LAUNCH = Path(__file__).parents[2] / "launch"
UV_VERSION = re.findall(r"uv_version=(\S+)\n", (LAUNCH / "tpu_worker.sh").read_text())[0]
TOOLS = (
    "awk bash cat cksum cp date dirname flock git grep gzip mkdir mktemp mv rm sed setsid sh sort "
    "tail tar touch true"
).split()
STUBS = {
    "hostname": 'echo "worker${HOME##*/}"',
    "sleep": f"exec {shutil.which('sleep')} 0.01",
    "python3": 'mkdir -p .uv/bin && cp "$FAKE_ROOT/stubs/uv" .uv/bin',
    "sudo": 'echo "$* $(cat)" >>"$HOME/sudo_calls"',
    "nvidia-smi": "echo H100, 580",
    "uv": f"""[ "$1" = --version ] && exec echo "uv {UV_VERSION} (x86_64-unknown-linux-gnu)"
        echo "$*" >>"$HOME/uv_calls"
        if [ "$1" = venv ]; then rm -rf .venv; mkdir -p .venv/bin; cp "$0" ".venv/bin/python$5"; fi
        cp "$FAKE_ROOT/stubs/hast-jax" .venv/bin""",
    "python": """printf '%s\\0' "$@" >"$FAKE_ROOT/preflight_arguments"
        . "$FAKE_ROOT/preflight" """,
    "hast-jax": """echo "$JAX_PLATFORMS" >"$HOME/platforms"
        if [ "$1" = selfcheck ]; then
            echo "$*" >>"$FAKE_ROOT/checks"
            . "$FAKE_ROOT/selfcheck"
            exit 0
        fi
        printf '%s\\0' "$@" >"$HOME/arguments"
        echo "$HOME" >>"$FAKE_ROOT/starts"
        . "$FAKE_ROOT/behaviour" """,
}
# It also ends with its test, so that a failure leaves no process behind.
WAIT = """touch "$HOME/waiting"
    while [ ! -e "$FAKE_ROOT/over" ]; do sleep 1; done"""
TRAIN = f"""trap 'touch "$HOME/saved"; exit 143' TERM; echo step 1; {WAIT}; echo step 2"""


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def make_checkout(folder):
    shutil.copytree(LAUNCH, folder / "launch")
    for name in ("setup.cfg", "constraints.txt", "hast_jax/main.py", "configs/demo.py", "data/a"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)
    shutil.copy(LAUNCH.parent / ".python-version", folder)
    (folder / "hast_jax/configs").symlink_to("../configs")
    for command in (["init", "--quiet"], ["add", "."]):
        subprocess.run([shutil.which("git"), *command], cwd=folder, env={}, check=True)
    return folder


def wait_for(path):
    deadline = time.monotonic() + 20
    while not path.exists():
        assert time.monotonic() < deadline, f"{path} never appeared"
        time.sleep(0.01)


class Sandbox:
    def __init__(self, root, checkout):
        self.root, self.checkout = root, checkout
        for folder in ("bin", "stubs", "tmp"):
            (root / folder).mkdir()
        for tool in TOOLS:
            (root / "bin" / tool).symlink_to(shutil.which(tool))
        for name, body in STUBS.items():
            off_path = name in ("uv", "hast-jax", "python")
            write_script(root / ("stubs" if off_path else "bin") / name, body)
        for name in fakes.PROGRAMS:
            fake = shlex.join([sys.executable, "-IS", fakes.__file__, name])
            write_script(root / "bin" / name, f'exec {fake} "$@"')
        for name in (
            "calls.jsonl",
            "starts",
            "checks",
            "misuse",
            "behaviour",
            "selfcheck",
            "preflight",
        ):
            (root / name).touch()
        cloud = {"tpu-vm": {}, "queued-resources": {}, "errors": {}}
        cloud |= {"queue_outcome": "ACTIVE", "connections_drop": False}
        (root / "cloud.json").write_text(json.dumps(cloud))
        self.environment = {
            "PATH": str(root / "bin"),
            "HOME": str(root),
            "TMPDIR": str(root / "tmp"),
            "FAKE_ROOT": str(root),
            "CLOUDSDK_CORE_PROJECT": "a-project",
            "CLOUDSDK_COMPUTE_ZONE": "a-zone",
        }
        self.processes = []

    def start(self, command, *arguments):
        script, *words = command.split()
        process = subprocess.Popen(
            [self.checkout / "launch" / script, *words, *arguments],
            cwd=self.root,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.processes.append(process)
        return process

    def finish(self, process, status=0):
        output = process.communicate(timeout=30)[0]
        assert (self.root / "misuse").read_text() == ""
        assert process.returncode == status, output
        return output

    def run(self, command, *arguments, status=0):
        return self.finish(self.start(command, *arguments), status)

    def ready_vm(self, options="--type v4-8"):
        self.run(f"provision.sh create vm {options}")
        self.run("tpu.sh setup vm")

    def program_does(self, behaviour):
        (self.root / "behaviour").write_text(behaviour)

    def selfcheck_does(self, behaviour):
        (self.root / "selfcheck").write_text(behaviour)

    def preflight_does(self, behaviour):
        (self.root / "preflight").write_text(behaviour)

    def signal_batch_shell(self, number):
        os.kill(int((self.root / "batch_shell").read_text()), number)

    def end_jobs(self):
        (self.root / "over").touch()

    def close(self):
        self.end_jobs()
        for process in self.processes:
            process.kill()
            process.wait()
            process.stdout.close()

    @property
    def cloud(self):
        return json.loads((self.root / "cloud.json").read_text())

    def set_cloud(self, **changes):
        (draft := self.root / "cloud.draft").write_text(json.dumps(self.cloud | changes))
        draft.replace(self.root / "cloud.json")  # A supervisor may be reading it.

    def home(self, worker=0):
        return self.root / "vms" / "vm" / str(worker)

    def calls(self, word=None):
        calls = map(json.loads, (self.root / "calls.jsonl").read_text().splitlines())
        return [call for call in calls if word is None or word in call]

    @property
    def checks(self):
        return (self.root / "checks").read_text().splitlines()

    @property
    def starts(self):
        return len((self.root / "starts").read_text().splitlines())
