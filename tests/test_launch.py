"""The scripts of launch/, against stand-ins for gcloud, Slurm and the program."""

import shlex
import shutil
import signal

import pytest

from tests.launch_sandbox import TOOLS, TRAIN, WAIT, Sandbox, make_checkout, wait_for

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, TOOLS)), reason="the workers' side needs Linux's flock and setsid"
)

LOCAL = "-- --config demo --workdir runs/a"
BUCKET = "-- --config demo --workdir gs://b/run --config.data.data_dir=gs://b/data"
SUPERVISE = "supervise.sh vm --spot --type v4-8"
SLURM = "slurm.sh --program stubs/hast-jax"
AWKWARD = [
    "--config.a=two  blanks ",
    "it's \"quoted\" ''",
    "$(touch injected) `touch injected` $HOME",
    "; touch injected & | > * ~ {a,b} # !",
    "two\nlines\n",
    "back\\slash\\ \\' é",
    "",
    "--help",
]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return make_checkout(tmp_path_factory.mktemp("launch") / "my checkout")


@pytest.fixture
def box(tmp_path, checkout):
    sandbox = Sandbox(tmp_path, checkout)
    yield sandbox
    sandbox.close()


def received(home):
    return (home / "arguments").read_text().split("\0")[:-1]


@pytest.mark.parametrize("script", ["provision.sh", "tpu.sh", "supervise.sh", "slurm.sh"])
def test_help(box, script):
    output = box.run(f"{script} --help")
    assert script in output and "--dry-run" in output and "shellcheck" not in output


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("provision.sh create vm --type v4-8", "--version=tpu-ubuntu2204-base "),
        ("provision.sh create vm --type v5litepod-8", "--version=v2-alpha-tpuv5-lite "),
        ("provision.sh create vm --type=v5p-8 --spot", "--version=v2-alpha-tpuv5 --spot "),
        ("provision.sh create vm --type v6e-8 --queued", "--runtime-version=v2-alpha-tpuv6e "),
        ("provision.sh create vm --type v6e-8 --runtime mine", "--version=mine "),
        ("provision.sh status vm --zone other", "--zone=other"),
        ("provision.sh delete vm", "queued-resources delete vm --force"),
        ("tpu.sh setup vm", "tpu-vm scp"),
        (f"tpu.sh run vm {BUCKET}", "gs://b/data --distributed"),
        ("tpu.sh status vm", "tpu_worker.sh status"),
        ("tpu.sh logs vm --worker 1", "--worker=1"),
        ("tpu.sh stop vm", "stop 300"),
        (f"{SUPERVISE} {BUCKET}", "tpu-vm create"),
        (f"slurm.sh --gpus a100:4 {LOCAL}", "-per-node=1 --gres=gpu:a100:4 --cpus-per-task=32"),
    ],
)
def test_a_dry_run_calls_nothing(box, command, shown):
    assert shown in box.run(command.replace(".sh", ".sh --dry-run"))
    assert not box.calls() and not list((box.root / "tmp").iterdir())


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("provision.sh create vm", "--type"),
        ("provision.sh create vm --type v5e-8", "v5litepod"),
        ("provision.sh create vm --type --spot", "--type needs a value"),
        ("provision.sh create vm --type v4-8 --spot=no", "--spot=no"),
        ("provision.sh create My_VM --type v4-8", "My_VM"),
        ("provision.sh delete vm --zone=", "--zone"),
        ("provision.sh remove vm", "remove"),
        ("tpu.sh", "name"),
        ("tpu.sh run vm", "after --"),
        ("tpu.sh run vm --config demo", "after --"),
        ("tpu.sh run vm -- --config demo", "--workdir"),
        ("tpu.sh run vm -- chat --workdir a", "chat"),
        ("tpu.sh stop vm --worker 1", "--worker"),
        (f"{SUPERVISE} {LOCAL}", "runs/a"),
        (f"{SUPERVISE} -- evaluate --workdir gs://b/run --workdir=second", "second"),
        (f"{SUPERVISE} -- evaluate --workdir gs://b/run --output here", "--output"),
        (f"{SUPERVISE} --type v3-8 {BUCKET}", "v3-8"),
        (f"{SUPERVISE} --poll soon {BUCKET}", "--poll"),
        (f"slurm.sh --nodes 0 {LOCAL}", "--nodes"),
        (f"slurm.sh {LOCAL}", "--program"),
    ],
)
def test_bad_input_is_named_before_any_call(box, command, cause):
    (message,) = box.run(command, status=1).splitlines()
    assert message.startswith("error: ") and cause in message
    assert not box.calls()


@pytest.mark.parametrize("options", ["", "--queued --spot"])
def test_create_and_delete(box, options):
    box.run("provision.sh create vm-2 --type v4-8")
    box.run(f"provision.sh create vm --type v4-8 {options}")
    assert box.run("provision.sh status vm") == "READY\n"
    box.run("provision.sh delete vm --yes")
    assert list(box.cloud["tpu-vm"]) == ["vm-2"] and not box.cloud["queued-resources"]
    assert "no vm" in box.run("provision.sh delete vm")


def test_a_failed_request_ends_the_wait(box):
    box.set_cloud(queue_outcome="FAILED", errors={"tpu-vm list": 1})
    assert "FAILED" in box.run("provision.sh create vm --type v4-8 --queued", status=1)


def test_setup_uploads_only_tracked_code_and_keeps_runs(box):
    box.checkout = make_checkout(box.root / "edited")
    box.ready_vm()
    remote = box.home() / "hast-jax"
    (remote / "a_run").touch()
    for name in (".env", "configs/key.json", "runs/a", ".venv/a", "hast_jax/main.py"):
        (box.checkout / name).parent.mkdir(exist_ok=True)
        (box.checkout / name).write_text("new")
    (box.checkout / "constraints.txt").write_text("jax==1")
    (box.checkout / "configs/demo.py").rename(box.checkout / "configs/renamed.py")

    assert "configs/renamed.py" in box.run("tpu.sh setup vm")
    made_there = {".installed", ".job", ".lock", ".uv", ".venv", "a_run"}
    uploaded = {".python-version", "setup.cfg", "constraints.txt", "hast_jax"}
    assert {path.name for path in remote.iterdir()} == made_there | uploaded
    assert not (remote / ".venv/a").exists() and not list((box.root / "tmp").iterdir())
    assert (remote / "hast_jax/main.py").read_text() == "new"
    assert (remote / "hast_jax/configs").is_symlink()
    installs = (box.home() / "uv_calls").read_text()
    assert "--python 3.14" in installs and "constraints.txt --editable .[tpu]" in installs


def test_a_job_on_a_pod_from_start_to_stop(box):
    box.ready_vm("--type v4-16")
    box.program_does(TRAIN)
    box.run(f"tpu.sh run vm {BUCKET}", *AWKWARD)
    for worker in (0, 1):
        wait_for(box.home(worker) / "waiting")
        assert received(box.home(worker)) == [*BUCKET.split()[1:], *AWKWARD, "--distributed"]
    assert not list(box.root.rglob("injected"))
    assert "A job is running" in box.run(f"tpu.sh run vm {BUCKET}", status=1)

    box.run("tpu.sh stop vm")
    assert all((box.home(worker) / "saved").exists() for worker in (0, 1))
    assert box.run("tpu.sh status vm").split()[2::3] == ["stopped", "stopped"]
    assert box.run("tpu.sh logs vm --worker 1").count("exit status 143") == 1
    assert box.starts == 2


def test_a_repeated_ssh_command_starts_one_job(box):
    box.ready_vm()
    box.set_cloud(connections_drop=True)
    box.run(f"tpu.sh run vm {LOCAL}")
    box.run("tpu.sh logs vm")
    assert box.starts == 1


def test_a_running_job_keeps_its_code_and_its_log_is_followed(box):
    box.ready_vm()
    box.program_does(TRAIN)
    box.run(f"tpu.sh run vm {LOCAL}")
    logs = box.start("tpu.sh logs vm")
    assert "is running" in box.run("tpu.sh setup vm", status=1)
    assert logs.poll() is None
    box.end_jobs()
    assert "step 1\nstep 2\n" in box.finish(logs)


def test_stop_kills_a_job_that_does_not_end(box):
    box.ready_vm()
    box.program_does(f"trap '' TERM; {WAIT}")
    box.run(f"tpu.sh run vm {LOCAL}")
    wait_for(box.home() / "waiting")
    assert "killed" in box.run("tpu.sh stop vm --grace 0")
    assert "exit status 137" in box.run("tpu.sh logs vm")


@pytest.mark.parametrize(
    ("options", "arguments", "cause"),
    [
        ("--type v4-8 --spot", LOCAL, "spot VM"),
        ("--type v4-16", LOCAL, "--workdir"),
        ("--type v4-16", "-- --config demo --workdir gs://b/run", "data_dir"),
        ("--type v4-16", f"--shared-storage {LOCAL}", "not set up"),
    ],
)
def test_run_refuses(box, options, arguments, cause):
    box.run(f"provision.sh create vm {options}")
    assert cause in box.run(f"tpu.sh run vm {arguments}", status=1)


@pytest.mark.parametrize("options", ["", "--queued"])
def test_the_supervisor_recreates_a_preempted_vm(box, options):
    box.program_does(
        """[ -e "$FAKE_ROOT/checkpoint" ] && exit 0
        touch "$FAKE_ROOT/checkpoint" "$FAKE_ROOT/preempted"; exit 1"""
    )
    assert "finished" in box.run(f"{SUPERVISE} {options} --delete {BUCKET}")
    assert box.starts == len(box.calls("create")) == len(box.calls("delete")) == 2
    assert not box.cloud["tpu-vm"] and not box.cloud["queued-resources"]


@pytest.mark.parametrize(("status", "starts"), [(1, 1), (137, 2)])
def test_the_supervisor_gives_up_on_a_failing_job(box, status, starts):
    box.program_does(f"echo the cause; exit {status}")
    output = box.run(f"{SUPERVISE} --restarts 1 --delete {BUCKET}", status=1)
    assert "the cause" in output and f"failed ({status})" in output
    assert box.starts == starts and not box.calls("delete")


def test_the_supervisor_halts_a_pod_that_one_worker_has_left(box):
    box.program_does(f'[ "$(hostname)" = worker1 ] && exit 2; {WAIT}')
    assert "failed" in box.run(f"{SUPERVISE} --type v4-16 {BUCKET}", status=1)
    assert box.run("tpu.sh status vm").split()[2::3] == ["143", "2"]


def test_passing_errors_cost_no_vm(box):
    box.run("provision.sh create vm --type v4-8")
    box.set_cloud(errors={"tpu-vm list": 1, "queued-resources list": 1, "tpu-vm ssh": 1})
    box.run(f"{SUPERVISE} {BUCKET}")
    assert box.starts == len(box.calls("create")) == 1 and not box.calls("delete")


def test_lasting_errors_end_the_supervisor(box):
    box.set_cloud(errors={"tpu-vm create": 99})
    assert "Giving up" in box.run(f"{SUPERVISE} --retries 1 {BUCKET}", status=1)
    assert len(box.calls("create")) == 2


def test_the_supervisor_adopts_only_its_own_job_and_respects_stop(box):
    box.ready_vm()
    box.program_does(TRAIN)
    box.run(f"tpu.sh run vm {BUCKET}")
    assert "Another job" in box.run(f"{SUPERVISE} {BUCKET} --config.seed=1", status=1)
    supervisor = box.start(f"{SUPERVISE} {BUCKET}")
    assert "Watching" in supervisor.stdout.readline()
    box.run("tpu.sh stop vm")
    assert "was stopped" in box.finish(supervisor, status=1)
    assert box.starts == 1


@pytest.mark.parametrize(("nodes", "tasks", "added"), [(1, 1, []), (2, 4, ["--distributed"])])
def test_slurm_passes_arguments_on_as_the_dry_run_shows(box, nodes, tasks, added):
    options = f"--nodes {nodes} --gpus 4 --partition gpu {LOCAL}"
    box.run(f"{SLURM} {options}", *AWKWARD)
    assert received(box.root) == [*LOCAL.split()[1:], *AWKWARD, *added]
    (submitted,) = box.calls("sbatch")
    assert {f"--ntasks-per-node={tasks}", "--signal=B:USR1@300"} <= set(submitted)
    assert shlex.split(box.run(f"{SLURM} --dry-run {options}", *AWKWARD)) == submitted
    assert not box.calls("scontrol")


@pytest.mark.parametrize(
    ("status", "earlier_requeues", "requeued"), [(143, 0, 1), (143, 20, 0), (0, 0, 0), (1, 0, 0)]
)
def test_slurm_saves_on_the_warning_and_requeues(box, status, earlier_requeues, requeued):
    box.environment["SLURM_RESTART_COUNT"] = str(earlier_requeues)
    box.program_does(TRAIN.replace("143", str(status)))
    job = box.start(f"{SLURM} {LOCAL}")
    wait_for(box.root / "waiting")
    box.signal_batch_shell(signal.SIGUSR1)
    box.finish(job, status)
    assert (box.root / "saved").exists() and len(box.calls("scontrol")) == requeued


def test_a_cancelled_slurm_job_waits_for_its_tasks_and_is_not_requeued(box):
    box.program_does(f"{WAIT}; exit 143")
    job = box.start(f"{SLURM} {LOCAL}")
    wait_for(box.root / "waiting")
    box.signal_batch_shell(signal.SIGTERM)
    box.end_jobs()
    box.finish(job, status=143)
    assert not box.calls("scontrol")
