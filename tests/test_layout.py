"""import-linter holds the direction of imports. These tests hold the rest of the layout."""

import ast
import re
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "hast_jax"
OF_ONE_TASK = re.compile(
    r"(^|_|\b)(games?|guess(what|er)\w*|visdial\w*|ranker|dataset)(\b|_)", re.IGNORECASE
)


def test_only_the_tasks_branch_on_the_data_set():
    branches = [
        f"{path.relative_to(SOURCE)}: {ast.unparse(test)}"
        for path in SOURCE.rglob("*.py")
        if "tasks" not in path.relative_to(SOURCE).parts
        for node in ast.walk(ast.parse(path.read_text()))
        for test in [*getattr(node, "ifs", []), getattr(node, "test", None)]
        if test and OF_ONE_TASK.search(ast.unparse(test))
    ]
    # This one refuses to start from a run on another data set, whichever that is.
    assert [branch.partition(":")[0] for branch in branches] == ["training/run_plan.py"]


def test_each_package_has_its_folder_of_tests():
    packages = {path.parent.name for path in SOURCE.glob("*/__init__.py")} - {"configs"}
    assert packages <= {path.parent.name for path in Path(__file__).parent.glob("*/test_*.py")}
