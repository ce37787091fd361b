"""Strict stand-ins for gcloud and Slurm, run as `fakes.py PROGRAM ARG...`.

They keep their state under $FAKE_ROOT: `cloud.json`, `calls.jsonl`, and a home folder for each
worker. A call that the real program would refuse is also written to `misuse`. The slower
imports are local, since the tests start this file hundreds of times.
"""

import json
import os
import sys

ROOT = os.environ.get("FAKE_ROOT", "")
# A flag that ends in = takes a value, and one in brackets is optional.
GCLOUD_FLAGS = {
    "tpu-vm create": "--accelerator-type= --version= [--spot] [--labels=]",
    "tpu-vm delete": "[--quiet]",
    "tpu-vm list": "--format=",
    "tpu-vm scp": "--worker=",
    "tpu-vm ssh": "--worker= --command=",
    "queued-resources create": (
        "--node-id= --accelerator-type= --runtime-version= [--spot] [--labels=]"
    ),
    "queued-resources delete": "--force [--quiet]",
    "queued-resources list": "--format=",
}
SBATCH_FLAGS = (
    "--job-name= --nodes= --ntasks-per-node= --gres= --cpus-per-task= --time= --signal= "
    "--requeue --open-mode= [--partition=] [--account=] [--mem=]"
)


def require(condition, complaint):
    if not condition:
        with open(f"{ROOT}/misuse", "a") as file:
            print(complaint, file=file)
        sys.exit(f"ERROR: {complaint}")


def parse(words, specification):
    """Returns the values of the flags, and the operands."""
    allowed = specification.split()
    split = [word.partition("=") for word in words if word.startswith("-")]
    given = [flag + equals for flag, equals, _ in split]
    for flag in given:
        require(flag in allowed or f"[{flag}]" in allowed, f"unknown flag {flag}")
    for flag in allowed:
        require(flag.startswith("[") or given.count(flag) == 1, f"{flag} is needed once")
    require(all(value for _, equals, value in split if equals), f"an empty value in {words}")
    operands = [word for word in words if not word.startswith("-")]
    return {flag: value for flag, _, value in split}, operands


def load():
    with open(f"{ROOT}/cloud.json") as file:
        return json.load(file)


def save(cloud):
    """Another call may read the file at any moment, so it is replaced in one step."""
    with open(draft := f"{ROOT}/cloud.{os.getpid()}", "w") as file:
        json.dump(cloud, file)
    os.replace(draft, f"{ROOT}/cloud.json")


def create(cloud, group, name, flags):
    if name in cloud["tpu-vm"] or name in cloud[group]:
        sys.exit("ERROR: ALREADY_EXISTS")
    workers = max(1, int(flags["--accelerator-type"].split("-")[1]) // 8)
    for worker in range(workers):
        os.makedirs(f"{ROOT}/vms/{name}/{worker}")
    vm = {
        "state": "READY",
        "networkEndpoints.len()": workers,
        "schedulingConfig.spot": "--spot" in flags or "",
        "schedulingConfig.preemptible": "",
        "labels.supervised": "yes" * (flags.get("--labels") == "supervised=yes"),
    }
    if group == "tpu-vm":
        cloud[group][name] = vm
    else:
        require(flags["--node-id"] == name, "the node and its request have different names")
        cloud[group][name] = {"state.state": "WAITING_FOR_RESOURCES", "vm": vm}


def delete(cloud, group, name):
    import shutil

    require(name in cloud[group], f"there is no {name} to delete")
    require(group != "tpu-vm" or name not in cloud["queued-resources"], "its request owns this VM")
    cloud["tpu-vm"].pop(name, None)
    cloud["queued-resources"].pop(name, None)
    shutil.rmtree(f"{ROOT}/vms/{name}")


def list_rows(cloud, group, row_format):
    prefix = "csv[no-heading]("
    require(row_format.startswith(prefix) and row_format.endswith(")"), "unknown format")
    fields = row_format[len(prefix) : -1].split(",")
    for name, resource in cloud[group].items():
        print(",".join(str({"name.basename()": name, **resource}[field]) for field in fields))
        if resource.get("state.state") == "WAITING_FOR_RESOURCES":
            resource["state.state"] = cloud["queue_outcome"]
            if cloud["queue_outcome"] == "ACTIVE":
                cloud["tpu-vm"][name] = resource["vm"]


def homes(cloud, name, worker):
    vm = cloud["tpu-vm"].get(name)
    if not vm or vm["state"] != "READY" or os.path.exists(f"{ROOT}/unreachable"):
        sys.exit(f"ERROR: {name} cannot be reached")
    workers = range(vm["networkEndpoints.len()"]) if worker == "all" else [worker]
    return [f"{ROOT}/vms/{name}/{index}" for index in workers]


def on_each(folders, command):
    """Like ssh, it passes on no variables, and waits until the command's output is closed."""
    import subprocess

    shared = {"PATH": os.environ["PATH"], "FAKE_ROOT": ROOT}
    sessions = [
        subprocess.Popen(command, cwd=home, env={"HOME": home, **shared}, stdout=subprocess.PIPE)
        for home in folders
    ]
    for session in sessions:
        sys.stdout.buffer.write(session.communicate()[0])
    return max(session.returncode for session in sessions)


def gcloud(words):
    group, verb = words[2:4]
    command = f"{group} {verb}"
    require(words[:2] == ["compute", "tpus"] and command in GCLOUD_FLAGS, f"unknown {words[:4]}")
    flags, operands = parse(words[4:], f"--project= --zone= {GCLOUD_FLAGS[command]}")
    require(verb == "scp" or len(operands) == (verb != "list"), f"wrong operands {operands}")
    cloud = load()
    if cloud["errors"].get(command):
        cloud["errors"][command] -= 1
        save(cloud)
        sys.exit("ERROR: UNAVAILABLE")
    if verb == "scp":
        name, colon, folder = operands[-1].partition(":")
        require(colon and not folder, "the target is not a home folder")
        return on_each(homes(cloud, name, flags["--worker"]), ["cp", *operands[:-1], "."])
    if verb == "ssh":
        folders = homes(cloud, operands[0], flags["--worker"])
        if cloud["connections_drop"]:
            on_each(folders, ["sh", "-c", flags["--command"]])
        return on_each(folders, ["sh", "-c", flags["--command"]])
    if verb == "create":
        create(cloud, group, operands[0], flags)
    elif verb == "delete":
        delete(cloud, group, operands[0])
    else:
        if os.path.exists(f"{ROOT}/preempted"):
            os.remove(f"{ROOT}/preempted")
            preempt(cloud)
        list_rows(cloud, group, flags["--format"])
    save(cloud)
    return 0


def preempt(cloud):
    for name, vm in list(cloud["tpu-vm"].items()):
        vm["state"] = "PREEMPTED"
        if name in cloud["queued-resources"]:
            cloud["queued-resources"][name]["state.state"] = "SUSPENDED"
            del cloud["tpu-vm"][name]


def leading_flags(words, specification):
    count = next(index for index, word in enumerate(words) if not word.startswith("-"))
    return parse(words[:count], specification)[0], words[count:]


def note_process(role):
    with open(f"{ROOT}/{role}", "w") as file:
        print(os.getpid(), file=file)


def sbatch(words):
    """Becomes the batch shell, so that a test can signal it and read its status."""
    import shutil

    flags, (script, *arguments) = leading_flags(words, SBATCH_FLAGS)
    spooled = shutil.copy(script, f"{ROOT}/spooled")
    os.environ.update(SLURM_JOB_ID="77", SLURM_CPUS_PER_TASK=flags["--cpus-per-task"])
    note_process("batch_shell")
    os.execv(spooled, [spooled, *arguments])


def srun(words):
    flags, command = leading_flags(words, "--export= --kill-on-bad-exit= --wait= --cpus-per-task=")
    require(flags["--export"] == "ALL", "the tasks would not get the variables of the job")
    note_process("task")
    os.execv(command[0], command)


def scancel(words):
    import signal

    require(words == ["--signal=TERM", "77"], f"scancel {words}")
    with open(f"{ROOT}/task") as file:
        os.kill(int(file.read()), signal.SIGTERM)


def scontrol(words):
    require(words == ["requeue", "77"], f"scontrol {words}")


PROGRAMS = {fake.__name__: fake for fake in (gcloud, sbatch, srun, scancel, scontrol)}

if __name__ == "__main__":
    with open(f"{ROOT}/calls.jsonl", "a") as calls:
        print(json.dumps(sys.argv[1:]), file=calls)
    sys.exit(PROGRAMS[sys.argv[1]](sys.argv[2:]))
