import inspect
import json
import subprocess
import sys

import pytest
import typer.main
from helpers import cli

import tercet
from tercet.cli import text
from tercet.cli.commands import app

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_is_a_function_with_the_same_arguments(name):
    function = getattr(tercet, "import_weights" if name == "import" else name.replace("-", "_"))
    parameters = inspect.signature(function).parameters
    options = {option.name: option for option in COMMANDS[name].params}
    assert options.pop("as_json") and set(options) == set(parameters) - {"callback", "ready"}  # which are functions
    assert all(
        option.default in (None, parameters[key].default) for key, option in options.items() if not option.required
    )


def test_check_needs_no_pytorch(scenes):
    script = f"import sys, tercet.cli; tercet.check({str(scenes)!r}); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_json_is_one_object_on_stdout(scenes):
    assert json.loads(cli("check", scenes, "--json").stdout)["counts"] == {"ok": 42}
    assert "42 files: 42 ok" in cli("check", scenes).stdout


def test_a_mistake_is_one_line_and_status_2(tmp_path):
    done = cli("check", tmp_path / "[bold]nowhere")
    assert (done.returncode, done.stdout, done.stderr) == (2, "", f"Error: {tmp_path}/[bold]nowhere does not exist.\n")


def test_the_demo_scores_against_the_untrained_network(scenes, tmp_path):
    result = tercet.demo(scenes, out=tmp_path / "run", minutes=0.02)
    assert [score["items"] for score in result["knn"].values()] == [12, 12]
    assert f"{result['knn']['audio']['untrained_top1']:.1f}" in text.demo(result).splitlines()[-1]
