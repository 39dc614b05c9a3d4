"""A photo keeps its side of the split, and no score is of learned photos without saying so."""

import json
import shutil
from itertools import count

import pytest
from helpers import QUICK, history, picture
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import shuffleformer
from shuffleformer.config.settings import TrainConfig
from shuffleformer.datasets.images import ImageFiles
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.inference.data import open_split
from shuffleformer.store.spec import ModelSpec
from shuffleformer.training.data import open_dataset

BRIEF = QUICK | {"epochs": None, "steps": 1}


class Album:
    """Class folders, and the truth about which photo each file shows."""

    def __init__(self, root, photos=20):
        self.root, self.shows, self._numbers, self._seeds = root, {}, count(), count()
        self.add(photos)

    def _place(self, seed, label, suffix):
        (path := self.root / label / f"{next(self._numbers)}{suffix}").parent.mkdir(parents=True, exist_ok=True)
        self.shows[str(path)] = seed
        return path

    def _some(self, step):
        return [self.root / file for file in list(self.shows)[::step]]

    def add(self, photos):
        for seed in (next(self._seeds) for _ in range(photos)):
            picture(seed, (48, 32)).save(self._place(seed, "ab"[seed % 2], ".bmp"))

    def rename(self, step):
        for path in self._some(step):
            path.rename(self._place(self.shows.pop(str(path)), path.parent.name, path.suffix))

    def relabel(self, step):
        for path in self._some(step + 2):
            path.rename(self._place(self.shows.pop(str(path)), "ba"[path.parent.name == "b"], path.suffix))

    def resave(self, step):
        for path in self._some(step):
            with Image.open(path) as photo:
                photo.save(self._place(self.shows.pop(str(path)), path.parent.name, ".jpg"), quality=60 + 5 * step)
            path.unlink()

    def copy(self, step):
        for path in self._some(step + 1):
            shutil.copy(path, self._place(self.shows[str(path)], path.parent.name, path.suffix))

    def remove(self, step):
        for path in self._some(step + 2) if len(self.shows) > 15 else ():
            del self.shows[str(path)]
            path.unlink()

    def photos(self, split):
        return {self.shows[str(source)] for source in split.images}


def begin(root, start=None, **values):
    """What a new run makes of the data, and the spec that its model would have."""
    config = TrainConfig.of(dict(data=root, **values))
    data = open_dataset(config, start)
    known = {"classes": data.classes, "held_out": data.held_out, "photos": data.photos}
    spec = ModelSpec(architecture="any", preprocessing=Preprocessing(), **known)
    return data, ModelSpec(**json.loads(spec.model_dump_json()))


CHANGES = st.tuples(st.sampled_from(["add", "rename", "relabel", "resave", "copy", "remove"]), st.integers(1, 6))


@settings(max_examples=15)
@given(st.lists(st.tuples(st.lists(CHANGES, max_size=3), st.integers(0, 3)), min_size=1, max_size=4))
def test_no_history_scores_a_learned_photo_in_silence(tmp_path_factory, generations):
    album = Album(tmp_path_factory.mktemp("album"))
    data, model = begin(album.root)
    learned = album.photos(data.train)
    for changes, seed in generations:
        for change, amount in changes:
            getattr(album, change)(amount)
        scored = open_split(album.root, "val", model)
        assert bool(album.photos(scored) & learned) == bool(scored.caveats)
        had_fresh_photos = bool(set(album.shows.values()) - learned)
        data, model = begin(album.root, model, seed=seed)
        learned |= album.photos(data.train)
        flatters = any("too high" in caveat for caveat in model.photos.caveats)
        assert bool(album.photos(data.val) & learned) == flatters == (not had_fresh_photos)


def test_without_a_start_model_growth_moves_few_photos(tmp_path):
    album = Album(tmp_path, 100)
    before = album.photos(begin(tmp_path)[0].val)
    album.rename(1)
    assert album.photos(begin(tmp_path)[0].val) == before
    album.add(10)
    after = album.photos(begin(tmp_path)[0].val)
    assert (len(before), len(after)) == (20, 22)
    assert len(before & after) >= 17
    assert album.photos(begin(tmp_path, seed=1)[0].val) != after


def test_large_split_data_is_read_only_where_lengths_agree(tmp_path, monkeypatch):
    for split, seeds in (("train", range(40)), ("val", (0, 1, 50, 51))):
        for seed in seeds:
            (path := tmp_path / split / "ab"[seed % 2] / f"{seed}.bmp").parent.mkdir(parents=True, exist_ok=True)
            picture(seed, (8, 8 + seed)).save(path)
    read, digest = [], ImageFiles.digest
    monkeypatch.setattr(ImageFiles, "digest", lambda images, i: read.append(images[i]) or digest(images, i))
    monkeypatch.setattr("shuffleformer.datasets.holdout.partition.MAX_IDENTIFIED", 10)
    photos = begin(tmp_path)[1].photos
    assert (len(read), photos.complete) == (4, False)
    assert photos.caveats[0].startswith("2 of the 4 validation images")


def test_a_copy_of_a_validation_photo_is_not_learned_without_its_label(tmp_path):
    album = Album(tmp_path / "data")
    (extra := tmp_path / "extra").mkdir()
    for seed in range(23):
        picture(seed, (48, 32)).save(extra / f"{seed}.jpg")
    data = begin(album.root, teacher="any", unlabelled=extra)[0]
    assert {int(data.unlabelled.images.name(i)[:-4]) for i in range(19)} == set(range(23)) - album.photos(data.val)


def held_out(run, album):
    spec = json.loads((run / "best/config.json").read_bytes())["shuffleformer"]
    files = ImageFiles(album.root, album.shows)
    return {album.shows[file] for i, file in enumerate(files) if files.digest(i)[:8] in spec["held_out"].values()}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    shuffleformer.train(Album(folder / "data").root, folder / "run", **BRIEF)
    return folder / "run"


@pytest.fixture(params=["recorded", "without a record"])
def first(request, first_run, tmp_path):
    run = shutil.copytree(first_run, tmp_path / "first")
    if request.param != "recorded":
        (run / "marks.json").unlink()
    return run


def test_init_on_grown_and_relabelled_data_holds_out_nothing_learned(first, tmp_path):
    album = Album(tmp_path / "data")
    before = held_out(first, album)
    album.add(20)
    album.relabel(1)
    best = shuffleformer.train(album.root, tmp_path / "run", **BRIEF, init=first)
    assert held_out(tmp_path / "run", album) & set(range(20)) == before
    assert "caveats" not in best


def test_eval_finds_the_held_out_photos_by_content_or_says_that_it_cannot(cli, first, tmp_path):
    album = Album(tmp_path / "data")
    album.rename(1)
    assert shuffleformer.evaluate(first, album.root)["samples"] == 4
    album.resave(1)
    _, out, log = cli("eval", first, "--data", album.root, "--json")
    is_recorded = (first / "marks.json").exists()
    assert json.loads(out)["samples"] == (4 if is_recorded else 20)
    assert ("may include training photos" in log) == ("caveats" in json.loads(out)) == (not is_recorded)


def test_the_products_own_split_keeps_copies_on_one_side(tmp_path):
    album = Album(tmp_path / "data")
    for file, seed in list(album.shows.items()):
        picture(seed, (96, 64)).save(copy := file.replace(".bmp", " larger.jpg"))
        album.shows[copy] = seed
    shuffleformer.train(album.root, tmp_path / "run", **BRIEF)
    assert (history(tmp_path / "run")[0]["samples"], len(held_out(tmp_path / "run", album))) == (8, 4)


def test_copies_across_a_given_split_are_counted_in_the_log_and_the_report(data, tmp_path, capsys):
    shutil.copy(data / "train/red/0.png", data / "val/blue/copy.png")
    with Image.open(data / "train/red/1.png") as photo:
        photo.save(data / "val/red/saved.jpg", quality=90)
    shuffleformer.train(data, tmp_path / "run", **BRIEF)
    for text in (
        capsys.readouterr().err,
        *((tmp_path / "run" / f).read_text("utf-8") for f in ("report.html", "best/README.md")),
    ):
        assert "2 of the 11 validation images are copies" in text
    assert shuffleformer.evaluate(tmp_path / "run", data)["caveats"][0].startswith("2 of the 11")


def test_a_stopped_run_keeps_its_split_though_its_start_model_is_gone(first_run, tmp_path):
    album, start = Album(tmp_path / "data", 40), shutil.copytree(first_run, tmp_path / "start")
    best = shuffleformer.train(album.root, tmp_path / "run", **BRIEF, init=start)
    shutil.rmtree(start)
    assert shuffleformer.train(out=tmp_path / "run", resume=True) == best


def test_the_pages_of_a_stack_stay_on_one_side(tmp_path):
    for stack in range(10):
        (folder := tmp_path / "ab"[stack % 2]).mkdir(exist_ok=True)
        top, *rest = (picture([stack, page], (32, 32)) for page in range(4))
        top.save(folder / f"{stack}.tif", save_all=True, append_images=rest)
    val = begin(tmp_path)[0].val
    assert (len(val), len({view.source for view in val.images})) == (8, 2)
