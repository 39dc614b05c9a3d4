"""The manual's examples run, and what it names exists."""

import json
import re
import runpy
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, closing
from http.client import HTTPConnection
from pathlib import Path
from unittest import mock

import pytest
import write_reference
from helpers import SMALL
from pages import PAGES, ROOT, blocks, commands

import shuffleformer
from shuffleformer.cli.app import app
from shuffleformer.cli.main import main

TASK_PAGES = {"parts": "classification", "kits": "multilabel", "cells": "segmentation", "trays": "detection"}
RUN = [
    ROOT / f"docs/{name}.md"
    for name in ("tutorial", *TASK_PAGES.values(), "audit", "training", "inference", "deployment", "model")
]
# These download or take long. They are only parsed here, and have tests of their own.
SLOW = {"export", "bench", "ablate", "--teacher", "--unlabelled", "--save-video", "imagenet"}
OTHER_PROGRAMS = {"--silent", "--data-binary", "--no-cache-dir", "--no-deps", "--sort", "--nproc-per-node", "--logdir"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def on_a_tiny_model(words, model):
    if words[0] == "train" and "--resume" not in words:
        return [*words, "--init", model, "--image-size", "32", *["--epochs", "1"] * ("--epochs" not in words)]
    return [*words, "--model", model] if words[0] == "audit" else words


@pytest.fixture(scope="module")
def folder(tmp_path_factory, trained):
    """After the pages' commands, on a little of the data that the tutorial draws."""
    folder = tmp_path_factory.mktemp("manual")
    runpy.run_path(ROOT / "examples/draw_data.py")["main"](folder, count=6)
    with chdir(folder), mock.patch("shuffleformer.training.dense_head.PASSES", 1):
        for line in (line for page in RUN for block in blocks(page, "sh") for line in block.splitlines()):
            program, *words = shlex.split(line, comments=True)
            if program == "mv":
                shutil.move(*words)
            elif program == "shuffleformer" and not SLOW & set(words):
                assert main(on_a_tiny_model(words, str(trained))) == 0, line
    return folder


@pytest.mark.parametrize(
    ("data", "task"), [("parts", "classify"), ("kits", "multilabel"), ("cells", "segment"), ("trays", "detect")]
)
def test_each_tasks_page_trains_that_task_and_its_json_keys_are_listed(folder, data, task):
    run = folder / "runs" / data
    assert json.loads((run / "best/config.json").read_text())["shuffleformer"]["task"] == task
    scores, prediction = shuffleformer.evaluate(run, folder / data), shuffleformer.load(run)(folder / "photos/a.jpg")
    keys = {*scores, *next(iter(scores["per_class"].values())), *prediction}
    listed = (ROOT / "docs/inference.md").read_text("utf-8").partition("## JSON output")[2]
    assert keys - set(re.findall(r"`(\w+)`", listed)) == set()


def test_the_python_examples_run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    for page in PAGES:
        for example in blocks(page, "python"):
            if not example.startswith("logits = session"):  # the detector's tests run this fragment
                exec(compile(example, str(page), "exec"), {})
    assert "{'label': " in capsys.readouterr().out
    assert Path("why.jpg").exists()


def test_the_tutorials_server_answers_as_the_predictor_does(folder):
    make_server = runpy.run_path(ROOT / "examples/serve.py")["make_server"]
    photo = (folder / "photos/b.jpg").read_bytes()
    with make_server(folder / "runs/parts", 0) as server, ThreadPoolExecutor(1) as pool:

        def post(body):
            with closing(HTTPConnection(*server.server_address, timeout=60)) as connection:
                connection.connect()
                pool.submit(server.handle_request)
                connection.request("POST", "/", body)
                response = connection.getresponse()
                return response.status, json.load(response)

        assert post(photo) == (200, shuffleformer.load(folder / "runs/parts")(photo))
        assert post(b"no image")[0] == 400


def test_the_reference_is_up_to_date(monkeypatch):
    monkeypatch.delitem(write_reference.SIZES, SMALL)
    for path, text in write_reference.pages().items():
        assert path.read_text("utf-8") == text, "Run make reference."


@each_page
def test_the_commands_parse_and_the_flags_exist(page):
    for words in commands(page):
        if page not in RUN or SLOW & set(words):
            assert app.parse_args(words, exit_on_error=False)[0] is not None
    text, known = page.read_text("utf-8"), {"--help", *OTHER_PROGRAMS}
    for command in write_reference.COMMANDS:
        known |= {name for argument in write_reference.arguments_of(command) for name in argument.names}
    for script in set(re.findall(r"benchmarks/\w+\.py", text)):
        declared = re.findall(r'"--([\w-]+)"|(\w+): \w', (ROOT / script).read_text("utf-8"))  # or an argument of main
        names = ["".join(name).replace("_", "-") for name in declared]
        known |= {prefix + name for name in names for prefix in ("--", "--no-")}
    removed = {"--holdout", "--runtimes", "--no-runtimes", "--loader"} if page.name == "CHANGELOG.md" else set()
    assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text)) - known == removed


@each_page
def test_the_links_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.is_file()
        headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], target


def test_the_changelog_begins_with_this_version():
    assert re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)[1] == shuffleformer.__version__
