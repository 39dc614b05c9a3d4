"""Makes the manual's pictures, and fills in the output that the tutorial shows, by running the commands.

    python docs/scripts/draw_pictures.py FOLDER [tutorial] [tasks]

The data and the runs go into FOLDER. All the data is drawn by examples/draw_data.py. The tutorial needs curl and
Chromium. Each of the two parts takes a few minutes.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, chdir
from pathlib import Path

from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

import shuffleformer

ROOT = Path(__file__).resolve().parents[2]
PICTURES, TUTORIAL = ROOT / "docs/pictures", ROOT / "docs/tutorial.md"
FONT = ImageFont.truetype(findfont("DejaVu Sans"), 15)
GAP, CAPTION = 8, 28
# A block of commands, and the block of output if one follows.
STEP = re.compile(r"(```sh\n([^`]*)```\n)(?:\n```text\n([^`]*)```\n)?")


def draw_data(folder):
    shutil.rmtree(folder / "parts", ignore_errors=True)  # the tutorial moves some of these
    subprocess.run([sys.executable, ROOT / "examples/draw_data.py", folder], check=True)


def save_row(name, panels, height):
    """`panels` are pairs of an image and its caption."""
    images = [image.resize((round(image.width * height / image.height), height)) for image, _ in panels]
    size = sum(image.width + GAP for image in images) - GAP, height + CAPTION * any(text for _, text in panels)
    row, left = Image.new("RGB", size, "white"), 0
    for image, (_, caption) in zip(images, panels, strict=True):
        row.paste(image, (left, 0))
        ImageDraw.Draw(row).text((left + 2, height + 5), caption, "black", FONT)
        left += image.width + GAP
    row.save(PICTURES / f"{name}.jpg", quality=85, optimize=True)


def save_page(name, page, width, height):
    flags = ["--headless", "--disable-gpu", "--hide-scrollbars", "--disable-background-networking", "--no-first-run"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)  # or it refuses to start
    shot = Path(f"{name}.png").resolve()
    flags += [f"--screenshot={shot}", f"--window-size={width},{height}", Path(page).resolve().as_uri()]
    subprocess.run(["chromium", *flags], check=True, capture_output=True)
    picture = Image.open(shot).convert("RGB").resize((840, 840 * height // width), Image.Resampling.LANCZOS)
    picture.save(PICTURES / f"{name}.jpg", quality=75, optimize=True)


def run(line, servers):
    """What the line prints. A server runs until `servers` closes."""
    words = shlex.split(line.replace("../examples", (ROOT / "examples").as_posix()), comments=True)
    if words[0] in ("pip", "cd") or "draw_data.py" in line:
        return ""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    if "serve.py" in line:
        server = servers.enter_context(subprocess.Popen(words, **options))
        servers.callback(server.terminate)
        if not (greeting := server.stdout.readline()).startswith("Serving"):
            sys.exit(f"The server did not start. {greeting}{server.stdout.read()}")
        return greeting
    return subprocess.run(words, check=True, **options).stdout.replace(f"{Path.cwd()}{os.sep}", "")


def tutorial():
    def with_output(step):
        lines = "".join(run(line, servers) for line in step[2].splitlines()).splitlines()
        if not step[3]:
            return step[0]
        if step[3].startswith("..."):  # only the end, and as many lines as the page has now
            lines = ["...", *lines[1 - step[3].count("\n") :]]
        return step[1] + "\n```text\n" + "".join(line.rstrip() + "\n" for line in lines) + "```\n"

    shutil.rmtree("runs", ignore_errors=True)
    with ExitStack() as servers:
        TUTORIAL.write_text(STEP.sub(with_output, TUTORIAL.read_text("utf-8")), "utf-8")
    save_page("report", "runs/quick/report.html", 1120, 1600)
    save_page("audit", "audit/audit.html", 900, 630)


def tasks():
    def train(data, **settings):
        shuffleformer.train(data, f"runs/{data}", freeze=True, resume=True, **settings)
        return f"runs/{data}"

    def overlay(data, **settings):
        (found,) = shuffleformer.predict(train(data, **settings), f"new/{data}", out=f"found/{data}")
        return Image.open(found["overlay"])

    classifier, panels = shuffleformer.load(train("parts")), []
    for photo in ("photos/b.jpg", "photos/c.jpg"):
        answer = classifier.explain(photo)
        panels += [(Image.open(photo), "{label}, {score:.0%}".format(**answer["top"][0])), (answer["overlay"], "")]
    save_row("classification", panels, 200)
    kits = shuffleformer.predict(train("kits"), "new/kits")
    save_row("multilabel", [(Image.open(kit["path"]), ", ".join(kit["labels"])) for kit in kits], 220)
    cells, trays = overlay("cells", steps=60), overlay("trays")
    save_row("segmentation", [(cells, "")], cells.height)
    save_row("detection", [(trays, "")], trays.height)
    save_row("tasks", [(panels[0][0], f"Classify: {panels[0][1]}"), (cells, "Segment"), (trays, "Detect")], 230)


if __name__ == "__main__":
    for part in sys.argv[2:] or ("tutorial", "tasks"):
        draw_data(folder := Path(sys.argv[1], part))
        with chdir(folder):
            {"tutorial": tutorial, "tasks": tasks}[part]()
