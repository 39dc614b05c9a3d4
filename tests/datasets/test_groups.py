"""The images of one part, patient or clip stay on one side, and every class is still held out."""

from collections import Counter

import numpy as np
import pytest
from cases import read
from helpers import picture
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageOps
from study_cases import fixed_camera

import shuffleformer
from shuffleformer import UserError
from shuffleformer.datasets.holdout.rules import hold_out_groups


def write(root, pattern):
    """Twelve things, of three unlike images each. Returns each file's thing."""
    things = {
        str(root / pattern.format(label="ab"[i % 2], thing=i, shot=shot)): i for i in range(12) for shot in range(3)
    }
    for number, name in enumerate(things):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        picture(number, (16, 16)).save(name)
    return things


def shared(data, things):
    return set.intersection(*({things[str(image)] for image in split.images} for split in (data.train, data.val)))


@pytest.mark.parametrize(
    ("pattern", "group"),
    [
        ("{label}/IMG_{thing}_jpg.rf.{shot}a1b2c3d4e5f60718293a4b5c6d7e8f9.jpg", "auto"),
        ("{label}/Patient-{thing}_view{shot}.png", "auto"),
        ("{label}/subject{thing}/{shot}.png", "auto"),
        ("{label}/belt {thing}_frame_{shot}.png", "auto"),
        ("{label}/x{thing}/{shot}.png", "folder"),
        ("{label}/{shot}-{thing}.png", r"-(\d+)\."),
    ],
)
def test_groups_by_name_or_folder(tmp_path, pattern, group):
    things = write(tmp_path, pattern)
    data = read(tmp_path, group=group)
    assert (shared(data, things), data.studied.val_groups, set(data.val.targets.ids)) == (set(), 2, {0, 1})
    assert shared(read(tmp_path, group="none"), things)


@pytest.mark.parametrize(("heading", "group"), [("patient_id", "auto"), ("tile", "tile")])
def test_groups_by_column(tmp_path, heading, group):
    things = write(tmp_path, "images/{shot}-{thing}.png")
    rows = (f"{name},{'ab'[thing % 2]},P{thing}\n" for name, thing in things.items())
    (tmp_path / "labels.csv").write_text(f"file,label,{heading}\n" + "".join(rows))
    assert not shared(read(tmp_path, group=group), things)
    with pytest.raises(UserError, match=f"not a column.*\n.*Did you mean '{heading}'"):
        read(tmp_path, group=heading + "s")


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ("(", "is invalid"),
        ("(z)", "none has a name"),
        ("folder", "none has a folder"),
        (r"\.(png)", "each class has only one"),
    ],
)
def test_a_group_that_cannot_be_used_is_explained(tmp_path, group, message):
    write(tmp_path, "{label}/{shot}-{thing}.png")
    with pytest.raises(UserError, match=message):
        read(tmp_path, group=group)


def test_a_given_split_that_parts_a_group_is_a_caveat(tmp_path):
    write(tmp_path / "train", "{label}/patient{thing}_{shot}.png")
    for thing in (0, 1, 20, 21):
        (folder := tmp_path / "val" / "ab"[thing % 2]).mkdir(parents=True, exist_ok=True)
        picture(100 + thing, (16, 16)).save(folder / f"patient{thing}_9.png")
    (caveat,) = read(tmp_path).photos.caveats
    assert caveat.startswith("2 of the 4 validation images are in the same group as training images")


def test_mirrored_copies_stay_together(tmp_path):
    things = write(tmp_path, "{label}/{shot}-{thing}.png")
    things = {name: number for number, name in enumerate(things)}
    for name, number in list(things.items()):
        ImageOps.mirror(picture(number, (16, 16))).save(copy := name.replace(".png", "m.png"))
        things[copy] = number
    assert not shared(read(tmp_path), things)


def test_a_fixed_camera_has_every_class_held_out_and_its_labels_checked(trained, tmp_path):
    fixed_camera(tmp_path)
    data = read(tmp_path)
    assert (np.bincount(data.val.targets.ids).tolist(), data.photos.caveats) == (pytest.approx([4, 8], abs=1), [])
    found = shuffleformer.audit(tmp_path, model=trained)
    assert (found["skipped"], max(map(len, found["duplicates"]), default=0) < 5) == ([], True)
    assert "in one group" in shuffleformer.audit(tmp_path, model=trained, group=r"\.(png)")["skipped"][0]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 30)), min_size=2, max_size=12), st.integers(0, 9))
def test_whole_groups_are_held_out_of_every_class_that_has_two(sizes, seed):
    groups = np.repeat(np.arange(len(sizes)), [size for _, size in sizes])
    strata, nothing = [sizes[group][0] for group in groups], np.zeros(len(groups), bool)
    held = hold_out_groups(strata, 0.2, seed, groups, np.arange(len(groups)), nothing, nothing)
    rest = set(range(len(groups))) - held
    assert not set(groups[list(held)]) & set(groups[list(rest)])
    assert {strata[i] for i in rest} == set(strata)
    assert {strata[i] for i in held} == {
        label for label, count in Counter(label for label, _ in sizes).items() if count > 1
    }


def test_a_name_that_tells_the_class_is_no_group(tmp_path):
    write(tmp_path, "kind {thing}/part{thing}_{shot}.png")
    data = read(tmp_path)
    assert (len(data.val), data.photos.caveats, len(set(data.studied.groups))) == (12, [], 24)
