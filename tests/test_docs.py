"""The docs' commands and recipes. Run this file to write docs/reference.md again."""

import inspect
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import hub_models
import pytest
import typer.main
from helpers import printed

import tercet
from tercet.app.bench import Bench
from tercet.cli.commands import app
from tercet.index.opened import Index
from tercet.recipes.loading import load_recipe
from tercet.studies.design import load_design

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = typer.main.get_command(app).commands
HEAD = """# Reference

Every command takes `--json`, and is a function of `tercet` that returns the same object. Options have the same
names there: `--no-pack` is `pack=False`, and one that may be repeated takes a list, or a dict if it is `NAME=VALUE`.
A mistake raises `TercetError`, or exits with status 2.
"""


def blocks(page, kind):
    return re.findall(rf"^```{kind}\n(.*?)^```", page.read_text(), re.S | re.M)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("tercet ")]


def signature(name, function):
    parameters = (p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values())
    call = f"{name}{inspect.Signature([p for p in parameters if p.name != 'self'])}"
    return f"`{call}`\n\n{' '.join(inspect.getdoc(function).split())}\n"


def reference():
    parts = [HEAD]
    for name, command in COMMANDS.items():
        function = "import_weights" if name == "import" else name.replace("-", "_")
        parts += [f"## {name}\n", signature(f"tercet.{function}", getattr(tercet, function)), "| | |\n|---|---|"]
        for p in (p for p in command.params if p.name != "as_json"):
            flag = (p.secondary_opts or p.opts)[0] * p.opts[0].startswith("-")
            written = f"{flag} {p.metavar or ''}".strip().replace("|", r"\|")
            parts.append(f"| `{written}` | {p.help} |")
        parts.append("")
    functions = {f"tercet.{name}": getattr(tercet, name) for name in ("read_clip", "batches", "load")}
    functions |= {"tercet.Encoder.around": tercet.Encoder.around}
    functions |= {f"encoder.{name}": getattr(tercet.Encoder, name) for name in ("embed", "backbone")}
    return "\n".join([*parts, "## In Python only\n", *map(signature, functions, functions.values(), strict=True)])


def test_the_reference_is_current():
    assert (ROOT / "docs/reference.md").read_text() == reference()


def test_the_python_examples_run_as_one_unguarded_script(scenes, tmp_path):
    """With few steps, and one batch of the endless ones. Files that the examples name are scenes."""
    (tmp_path / "footage").symlink_to(scenes)
    for name in ("a.mp4", "b.mp4", "walk.mov"):
        shutil.copy(scenes / "val/fan/fan-005.mp4", tmp_path / name)
    [training], [reading], [table], [own] = (
        blocks(ROOT / f"docs/{name}.md", "python") for name in ("training", "media", "using", "models")
    )
    training = training.replace('size="tiny"', 'size="tiny", steps=2').replace("size=32", "size=2") + "    break\n"
    embedding = "tercet.embed('runs/first', 'footage', 'footage.parquet')\n"
    script = f"print('began')\n{training}{own}{reading}{embedding}{table}print(vectors.shape[0], len(clip.audio))"
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "began\n42 16000\n", done.stderr


def test_the_guide_runs(scenes, tmp_path, monkeypatch):
    """`auto` gets tiny models."""
    models = {
        "video": hub_models.save("siglip", tmp_path / "seen"),
        "audio": hub_models.save("whisper", tmp_path / "heard"),
    }
    hub_models.stand_in(monkeypatch, models["video"], models["audio"], models["video"])
    monkeypatch.chdir(tmp_path)
    Path("footage").symlink_to(scenes)
    shutil.copy(scenes / "val/fan/fan-005.mp4", "clip.mp4")
    for arguments in commands(ROOT / "docs/guide.md"):
        if arguments[0] == "serve":  # which has tests of its own
            Bench(Index(arguments[1])).mark("video", 0, "ball", True)
            continue
        if "--minutes" in arguments:
            arguments[arguments.index("--minutes") + 1] = "0.02"
        assert printed(*arguments)
    assert all(
        Path(name).exists()
        for name in ("runs/first/report.html", "found.selections.txt", "tags.csv", "exported/audio.onnx")
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_recipes_load_and_links_lead_somewhere(page, tmp_path):
    for name, *arguments in commands(page):
        assert COMMANDS[name].make_context(name, arguments)
    for text in blocks(page, "yaml"):
        if "mylab:" in text:  # which test_plugins.py runs
            continue
        (tmp_path / "file.yaml").write_text(text)
        assert (load_design if "rows:" in text else load_recipe)(tmp_path / "file.yaml")
    for link, anchor in re.findall(r"\]\(([^)#:]*)#?([\w-]*)\)", page.read_text()):
        assert (target := page.parent / link if link else page).exists()
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", title).strip().lower().replace(" ", "-")
            for title in re.findall(r"^#+ (.*)", target.read_text(), re.M)
        ]


if __name__ == "__main__":
    (ROOT / "docs/reference.md").write_text(reference())
