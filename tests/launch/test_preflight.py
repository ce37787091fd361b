"""What a job needs reaches a new VM through the bucket, and is checked before that VM exists."""

import shutil
import tarfile
from pathlib import Path

import pytest

from hast_jax import preflight
from hast_jax.data.glove import read_glove
from hast_jax.errors import UserError
from hast_jax.recipes.loading import load_settings
from hast_jax.runs.run_folder import RunFolder
from hast_jax.text.tokenizer import Tokenizer
from hast_jax.training.run_plan import plan_run
from tests.memory_bucket import mount_bucket
from tests.samples import IMAGE_IDS, TINY, write_features
from tests.tiny_bert import write_bert

DATA = [*TINY, "--config.data.data_dir=gs://b/data"]
JOB = ["--config", "hacan_hast", "--workdir", "gs://b/run", *DATA]
GLOVE, FEATURES = "--config.data.glove=glove.txt", "--config.data.features=fc7"


@pytest.fixture
def bucket(monkeypatch):
    return mount_bucket(monkeypatch)


@pytest.fixture
def move_to(tmp_path, monkeypatch, bucket):
    """Enters a machine with a home, a cache and a current folder of its own."""
    bucket.mkdir("gs://b")
    # Orbax would ask the real service what kind of bucket this is.
    monkeypatch.setattr(
        "hast_jax.runs.checkpoints.saved_steps",
        lambda folder: [int(path.name) for path in folder.iterdir()] if folder.exists() else [],
    )

    def move_to(machine):
        (folder := tmp_path / machine / "code").mkdir(parents=True, exist_ok=True)
        monkeypatch.setenv("HOME", str(folder.parent))
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder.parent / "cache"))
        monkeypatch.chdir(folder)

    return move_to


@pytest.fixture
def prepare_on(cli, move_to, source_dir):
    def prepare_on(machine, *flags, width=4):
        move_to(machine)
        for folder in (Path.cwd(), Path.home()):
            (folder / "glove.txt").write_text(f"dog 1 2 3 4 5 {width}\n")
            (folder / "fc7").mkdir(exist_ok=True)
            for split, image_ids in IMAGE_IDS.items():
                write_features(folder / "fc7" / f"{split}.h5", image_ids, width)
        source = f"--config.data.source_dir={source_dir}"
        cli.result("prepare", "--config", "hacan_hast", *DATA, source, *flags)

    return prepare_on


@pytest.fixture
def complaint(capsys):
    def complaint(*arguments):
        capsys.readouterr()
        status = preflight.main(list(map(str, arguments)))
        errors = [line for line in capsys.readouterr().err.splitlines() if "error: " in line]
        assert status == len(errors)
        return "".join(errors)

    return complaint


def planned(*flags):
    """Returns the features' width and the GloVe vector of "dog" that `train` would start with."""
    record, *_ = plan_run(load_settings("hacan_hast", [*DATA, *flags]), RunFolder("gs://b/run"))
    vectors = read_glove(Path(record.settings.data.glove), Tokenizer(("dog",)), 6)
    return record.features.width, vectors[0].tolist()


@pytest.mark.parametrize("folder", ["", "~/", "../", "{laptop}/"])
def test_the_flags_of_prepare_find_glove_and_the_features_on_a_vm(
    prepare_on, move_to, complaint, tmp_path, folder
):
    folder = folder.format(laptop=tmp_path / "laptop")
    flags = [flag.replace("=", f"={folder}") for flag in (GLOVE, FEATURES)]
    prepare_on("laptop", *flags)
    move_to("supervisor")
    shutil.rmtree(tmp_path / "laptop")
    assert complaint(*JOB, *flags) == ""
    assert not (tmp_path / "supervisor" / "cache" / "hast_jax" / "prepared").exists()
    move_to("vm")
    assert planned(*flags) == (4, [1, 2, 3, 4, 5, 4])


def test_a_changed_glove_file_replaces_its_upload_and_an_unchanged_one_stays(
    cli, prepare_on, move_to
):
    for width, uploads in ((4, True), (4, False), (7, True)):
        prepare_on("laptop", GLOVE, width=width)
        assert ("Uploading" in cli.messages) == uploads
    move_to("vm")
    assert planned(GLOVE)[1][-1] == 7


def test_a_path_that_could_mean_other_files_is_refused(prepare_on, move_to, complaint, tmp_path):
    prepare_on("first", GLOVE, FEATURES, width=4)
    prepare_on("second", GLOVE, FEATURES, width=7)
    move_to("vm")
    glove, features = (flag.replace("=", f"={tmp_path}/second/code/") for flag in (GLOVE, FEATURES))
    assert "holds 2 data sets" in complaint(*JOB, FEATURES)
    assert "holds GloVe files from" in complaint(*JOB, GLOVE, features)
    assert planned(glove, features) == (7, [1, 2, 3, 4, 5, 7])
    with pytest.raises(UserError, match="no prepared data that fits"):
        planned(glove, "--config.data.features=vgg/fc7")


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--config.data.glove=~/glove.txt", "lacks data.glove=~/glove.txt"),
        (FEATURES, "no prepared data that fits"),
        ("--config.data.source_dir=.", "leave data.source_dir out"),
        ("--config.init_from=runs/a", "init_from must be gs://"),
        ("--config.init_from=gs://b/absent", "not a run folder"),
        ("--config.init_from=gs://typo/run", "gs://typo of init_from does not exist"),
        ("--config.sed=1", "seed"),
    ],
)
def test_what_a_vm_would_lack_is_named_though_this_machine_has_it(
    prepare_on, complaint, flag, cause
):
    prepare_on("laptop")
    assert complaint(*JOB) == ""
    assert cause in complaint(*JOB, flag)


def test_a_vm_must_be_able_to_get_the_pretrained_model(
    prepare_on, complaint, tmp_path, monkeypatch
):
    def download(repository, name, revision):
        assert name != "model.safetensors"
        return {"google-bert/bert-base-uncased": folder}[repository] / name

    prepare_on("laptop")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    job, folder = (
        [own.replace("hacan_hast", "transformer") for own in JOB],
        write_bert(tmp_path / "bert"),
    )
    assert complaint(*job) == ""
    assert "not have the folder" in complaint(*job, f"--config.model.pretrained={folder}")
    assert "Cannot download models/bert" in complaint(*job, "--config.model.pretrained=models/bert")


@pytest.mark.parametrize(
    ("name", "part"), [("image_features", "features"), ("visdial_dialogs", "dialogs")]
)
def test_data_that_is_only_in_this_machines_cache_does_not_count(
    prepare_on, complaint, bucket, name, part
):
    prepare_on("laptop")
    bucket.rm(f"gs://b/data/{name}", recursive=True)
    assert f"lacks the {part} of train" in complaint(*JOB)


def test_a_config_must_be_among_the_uploaded_files(move_to, complaint):
    move_to("laptop")
    for folder in (Path.cwd(), Path.home()):
        (folder / "mine.py").write_text("from hast_jax.configs.demo import get_config")
    assert complaint("--config", "mine.py", *JOB[2:]) == ""
    assert "not uploaded" in complaint("--config", Path.home() / "mine.py", *JOB[2:])


def test_a_stored_run_is_checked_before_its_evaluation_or_its_resume(move_to, complaint, bucket):
    move_to("laptop")
    with tarfile.open(Path(__file__).parents[1] / "stored" / "0.1.0.tar.xz") as archive:
        archive.extractall(".")
    for folder, target in (("runs/hciae", "gs://b/run"), ("prepared", "gs://b/data")):
        for path in filter(Path.is_file, Path(folder).rglob("*")):
            bucket.pipe(f"{target}/{path.relative_to(folder)}", path.read_bytes())
    evaluation = "evaluate", "--workdir", "gs://b/run"
    assert "--data_dir must be gs://" in complaint(*evaluation)
    evaluation += "--data_dir", "gs://b/data"
    assert complaint(*evaluation) == ""
    assert "lacks the dialogs of test" in complaint(*evaluation, "--split", "test")
    assert "no phase joint" in complaint(*evaluation, "--phase", "joint")
    assert "does not have fc7" in complaint(*evaluation, "--features", "fc7")
    assert "leave --source_dir out" in complaint(*evaluation, "--source_dir", "sources")
    assert "model.encoder was 'hciae'" in complaint(*JOB)
    fresh = "--config", "hacan_hast", "--workdir", "gs://b/new", *DATA
    assert "does not fit" in complaint(*fresh, "--config.init_from=gs://b/run")
