"""The scripts of launch/, against stand-ins for gcloud, Slurm and the program."""

import shlex
import shutil
import signal

import pytest

from tests.launch.sandbox import TOOLS, TRAIN, WAIT, Sandbox, make_checkout, wait_for, write_script

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, TOOLS)), reason="the workers' side needs Linux's flock and setsid"
)

LOCAL = "-- --config demo --workdir runs/a"
BUCKET = "-- --config demo --workdir gs://b/run --config.data.data_dir=gs://b/data"
SUPERVISE = "supervise.sh vm --spot --type v4-8 --python stubs/python"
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
        (f"tpu.sh check {BUCKET}", "python' -m hast_jax.preflight --config demo"),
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
        ("provision.sh create vm --type tpu7x-8", "Compute Engine or GKE"),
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
        (f"{SUPERVISE} --keep --delete {BUCKET}", "not both"),
        (f"{SUPERVISE} --python absent {BUCKET}", "make install EXTRAS=gcs"),
        (f"tpu.sh check vm {BUCKET}", "no VM's name"),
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
    assert "finished" in box.run(f"{SUPERVISE} {options} {BUCKET}")
    assert box.starts == len(box.calls("create")) == len(box.calls("delete")) == 2
    assert not box.cloud["tpu-vm"] and not box.cloud["queued-resources"]


@pytest.mark.parametrize(("status", "starts"), [(1, 1), (137, 2)])
def test_the_supervisor_gives_up_on_a_failing_job(box, status, starts):
    box.program_does(f"echo the cause; exit {status}")
    output = box.run(f"{SUPERVISE} --restarts 1 {BUCKET}", status=1)
    assert "the cause" in output and f"failed ({status})" in output
    assert box.starts == starts and not box.cloud["tpu-vm"]


def test_the_supervisor_halts_a_pod_that_one_worker_has_left(box):
    box.program_does(f'[ "$(hostname)" = worker1 ] && exit 2; {WAIT}')
    assert "failed" in box.run(f"{SUPERVISE} --type v4-16 --keep {BUCKET}", status=1)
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
    assert "Another job" in box.run(f"{SUPERVISE} --delete {BUCKET} --config.seed=1", status=1)
    wait_for(box.home() / "waiting")
    supervisor = box.start(f"{SUPERVISE} --delete {BUCKET}")
    assert "Watching" in supervisor.stdout.readline()
    box.run("tpu.sh stop vm")
    assert "was stopped" in box.finish(supervisor, status=1)
    assert box.starts == 1 and not box.calls("delete")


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


def test_a_worker_replaces_an_older_python_and_uv_and_then_keeps_them(box):
    box.run("provision.sh create vm --type v4-8")
    remote, version = box.home() / "hast-jax", (box.checkout / ".python-version").read_text()
    for old in (".venv/bin/python3.12", ".uv/bin/uv"):
        (remote / old).parent.mkdir(parents=True)
        write_script(remote / old, '[ "$1" = --version ] && echo uv 0.1.0')
    for _ in range(2):
        box.run("tpu.sh setup vm")
    assert [path.name for path in remote.glob(".venv/bin/python*")] == [f"python{version.strip()}"]
    assert (box.home() / "uv_calls").read_text().count("venv --no-project --clear") == 1


def test_a_worker_asks_for_its_tpu_and_for_huge_pages_where_allowed(box):
    box.ready_vm()
    box.run(f"tpu.sh run vm {LOCAL}")
    assert "huge pages" not in box.run("tpu.sh logs vm")
    assert (box.home() / "platforms").read_text() == "tpu,cpu\n"
    setting = "-n tee /sys/kernel/mm/transparent_hugepage/enabled always\n"
    assert (box.home() / "sudo_calls").read_text() == setting

    write_script(box.root / "bin" / "sudo", "exit 1")
    box.run(f"tpu.sh run vm {LOCAL}")
    assert "huge pages cannot be set" in box.run("tpu.sh logs vm")
    assert box.starts == 2


def test_a_pod_is_checked_once_for_each_installation_and_always_as_a_whole(box):
    def checks_after_a_job():
        box.run(f"tpu.sh run vm {BUCKET}")
        box.run("tpu.sh logs vm")
        return len(box.checks)

    box.ready_vm("--type v4-16")
    assert checks_after_a_job() == 2
    box.run("tpu.sh setup vm")
    assert checks_after_a_job() == 2
    (box.home(1) / "hast-jax/.venv/lib/python3/site-packages/jax-9.dist-info").mkdir(parents=True)
    assert checks_after_a_job() == 4
    assert set(box.checks) == {"selfcheck --no_timing --distributed"} and box.starts == 6


def test_a_failed_selfcheck_starts_no_job_and_leaves_no_vm(box):
    box.selfcheck_does("echo wrong gradients >&2; exit 1")
    output = box.run(f"{SUPERVISE} {BUCKET}", status=1)
    assert "wrong gradients" in output and "selfcheck failed, so the job does not start" in output
    assert (len(box.checks), box.starts, box.cloud["tpu-vm"]) == (1, 0, {})
    box.run(f"{SUPERVISE} --skip-selfcheck {BUCKET}")
    assert (len(box.checks), box.starts) == (1, 1)


def test_a_stop_ends_the_selfcheck_which_then_does_not_count(box):
    box.ready_vm()
    box.selfcheck_does(WAIT)
    box.run(f"tpu.sh run vm {LOCAL}")
    wait_for(box.home() / "waiting")
    assert "killed" not in box.run("tpu.sh stop vm --grace 10")
    assert "exit status 143" in box.run("tpu.sh logs vm") and box.starts == 0
    box.end_jobs()
    box.run(f"tpu.sh run vm {LOCAL}")
    box.run("tpu.sh logs vm")
    assert (len(box.checks), box.starts) == (2, 1)


def test_a_restarted_job_is_not_checked_again(box):
    box.program_does('[ -e "$HOME/crashed" ] && exit 0; touch "$HOME/crashed"; exit 137')
    box.run(f"{SUPERVISE} {BUCKET}")
    assert (len(box.checks), box.starts) == (1, 2)


@pytest.mark.parametrize("command", [SUPERVISE, "tpu.sh check --python stubs/python"])
def test_a_job_is_checked_in_the_uploaded_code_before_a_vm_exists(box, command):
    box.preflight_does('[ -f configs/demo.py ] && [ ! -e data ] && echo "error: No GloVe."; exit 1')
    assert box.run(f"{command} {BUCKET}", *AWKWARD, status=1) == "error: No GloVe.\n"
    given = (box.root / "preflight_arguments").read_text().split("\0")[:-1]
    assert given == ["-m", "hast_jax.preflight", *BUCKET.split()[1:], *AWKWARD]
    assert not box.calls() and not list((box.root / "tmp").iterdir())


def test_the_check_before_the_vm_can_be_left_out(box):
    box.run(f"{SUPERVISE} --python absent --skip-preflight {BUCKET}")
    assert box.starts == 1


@pytest.mark.parametrize(
    ("users_own", "options", "stays"),
    [(False, "--keep", True), (True, "", True), (True, "--delete", False)],
)
def test_the_supervisor_spares_a_vm_if_told_to_or_if_the_user_made_it(
    box, users_own, options, stays
):
    if users_own:
        box.run("provision.sh create vm --type v4-8")
    box.program_does("exit 1")
    output = box.run(f"{SUPERVISE} {options} {BUCKET}", status=1)
    assert bool(box.cloud["tpu-vm"]) == ("costs money" in output) == stays


def test_a_second_supervisor_deletes_the_vm_of_the_first(box):
    box.program_does(f"{WAIT}; exit 1")
    first = box.start(f"{SUPERVISE} {BUCKET}")
    wait_for(box.home() / "waiting")
    first.terminate()
    first.wait()
    second = box.start(f"{SUPERVISE} {BUCKET}")
    assert any("Watching" in line for line in second.stdout)
    box.end_jobs()
    box.finish(second, status=1)
    assert not box.cloud["tpu-vm"]


def test_a_supervisor_deletes_the_vm_of_one_that_ended_before_its_job_started(box):
    box.set_cloud(errors={"tpu-vm scp": 1})
    box.run(f"{SUPERVISE} --keep --retries 0 {BUCKET}", status=1)
    assert box.cloud["tpu-vm"] and not box.starts
    box.run(f"{SUPERVISE} {BUCKET}")
    assert box.starts == 1 and not box.cloud["tpu-vm"]


def test_a_running_job_that_cannot_be_reached_keeps_its_vm(box):
    box.program_does(WAIT)
    supervisor = box.start(f"{SUPERVISE} --retries 1 --poll 1 {BUCKET}")
    wait_for(box.home() / "waiting")
    (box.root / "unreachable").touch()
    assert "may still run" in box.finish(supervisor, status=1)
    assert box.cloud["tpu-vm"] and not box.calls("delete")


@pytest.mark.parametrize(("refusals", "stays"), [(1, False), (99, True)])
def test_a_vm_that_cannot_be_set_up_is_deleted_with_its_request(box, refusals, stays):
    box.set_cloud(errors={"tpu-vm scp": 99, "queued-resources delete": refusals})
    output = box.run(f"{SUPERVISE} --queued --retries 1 {BUCKET}", status=1)
    assert bool(box.cloud["queued-resources"]) == ("Could not delete" in output) == stays


@pytest.mark.parametrize(
    ("inherited", "asked"),
    [("", "cuda,cpu"), ("cpu", "cuda,cpu"), ("rocm,cpu", "rocm,cpu"), ("cuda", "cuda,cpu")],
)
def test_a_slurm_job_asks_jax_for_its_gpus(box, inherited, asked):
    box.environment["JAX_PLATFORMS"] = inherited
    box.run(f"{SLURM} {LOCAL}")
    assert (box.root / "platforms").read_text() == f"{asked}\n"


def test_slurm_checks_each_installation_and_kind_of_machine_once(box):
    def checks_after_a_job(options=""):
        box.run(f"{SLURM} {options} {LOCAL}")
        return len(box.checks)

    assert [checks_after_a_job(), checks_after_a_job()] == [1, 1]
    (box.root / "lib/python3/site-packages/jax-9.dist-info").mkdir(parents=True)
    assert checks_after_a_job() == 2
    write_script(box.root / "bin" / "nvidia-smi", "echo A100, 580")
    assert [checks_after_a_job("--skip-selfcheck"), checks_after_a_job()] == [2, 3]
    checks_after_a_job("--nodes 2")
    assert box.checks == ["selfcheck --no_timing"] * 3 + ["selfcheck --no_timing --distributed"]


def test_slurm_starts_no_job_while_selfcheck_fails(box):
    box.selfcheck_does("exit 1")
    for _ in range(2):
        assert "selfcheck failed" in box.run(f"{SLURM} {LOCAL}", status=1)
    assert (len(box.checks), box.starts) == (2, 0) and not box.calls("scontrol")


@pytest.mark.parametrize("status", [0, 143])
def test_a_slurm_job_that_runs_out_of_time_in_its_selfcheck_is_requeued(box, status):
    box.selfcheck_does(TRAIN.replace("143", str(status)))
    job = box.start(f"{SLURM} {LOCAL}")
    wait_for(box.root / "waiting")
    box.signal_batch_shell(signal.SIGUSR1)
    box.finish(job, status=143)
    assert (box.starts, len(box.calls("scontrol"))) == (0, 1)
