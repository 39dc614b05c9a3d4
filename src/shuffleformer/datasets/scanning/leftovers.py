"""The files that a layout neither used nor left out for a reason of its own."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from shuffleformer.datasets.ledger import Ledger
from shuffleformer.datasets.scanning.folder import STRAYS, Folder
from shuffleformer.datasets.scanning.names import DERIVED, says_masks, split_within
from shuffleformer.errors import UserError, some_of
from shuffleformer.images.decoding import other_medium
from shuffleformer.images.listing import is_image
from shuffleformer.outputs import LEDGER


def account_for_the_rest(
    root: Folder, examples: Iterable[Any], skipped: list[Folder], ledger: Ledger, home: Path | None
) -> None:
    """`skipped` are the folders of splits that were not read. A stray image in `home` should have been an example."""
    files = [os.path.normpath(str(source)) for source in examples]
    homes = {file.rpartition(os.sep)[0] or os.curdir for file in files}
    # A class may be named like a split.
    unread = {str(one) for one in skipped if not any(Path(place).is_relative_to(one.path) for place in homes)}
    outermost = sorted(name for name in unread if os.path.dirname(name) not in unread)
    ledger.leave("folder", "folders of splits that are not read", outermost)
    known = set(map(os.path.normpath, ledger.paths()))
    taken = np.sort(np.fromiter(map(hash, (*files, *known)), np.int64))  # a set would be several times as large
    reached = cache(lambda: set(map(os.path.realpath, files)))
    for folder in root.tree(known):
        start = "" if str(folder) == os.curdir else os.path.join(folder.path, "")
        hashes = np.fromiter((hash(start + name) for name in folder.names), np.int64)
        is_left = taken.searchsorted(hashes) == taken.searchsorted(hashes, "right")
        names = folder.path.relative_to(root.path).parts
        is_named = any(says_masks(name) or DERIVED.search(name) or split_within(name) for name in names)
        is_ours = any((place / LEDGER).exists() for place in (folder.path, folder.path.parent) if place != root.path)
        is_spare = str(folder) not in homes and (is_named or is_ours)
        is_linked = os.path.realpath(folder.path) != os.path.join(os.path.realpath(root.path), *names)
        for path in (start + folder.names[i] for i in np.flatnonzero(is_left)):
            if not is_image(path) or not os.path.isfile(path):
                medium = other_medium(path)
                what = f"{medium} files, which must be converted to images" if medium else "other files"
                ledger.leave("file", what, [path], were_examples=bool(medium) and str(folder) in homes)
            elif is_spare or not (home and folder.path.is_relative_to(home)):
                ledger.leave("file", "images outside the labelled data", [path])
            elif (is_linked or os.path.islink(path)) and os.path.realpath(path) in reached():
                ledger.leave("file", "links to photos that are already included", [path])
            else:
                ledger.leave("file", "photos that have no label", [path], were_examples=True)


def check_has_images(root: Folder) -> None:
    """Other media may stand in place of the images, or in a folder of their own, as masks or a class do."""
    if not root.sample and (archive := next(root.documents(".tar.gz", ".tgz", ".zip"), None)):
        raise UserError(f"{archive} is compressed, so it cannot be read in place. Unpack it.")
    for top in [root] if not root.sample else [folder for folder in root.folders if not folder.sample]:
        files = [folder.path / name for folder in top.tree(set()) for name in folder.other_names]
        media = [(medium, path) for path in files if (medium := other_medium(path))]
        if len(media) > (0 if top is root else STRAYS):
            alike = [path for medium, path in media if medium == media[0][0]]
            raise UserError(
                f"{top} has {len(alike)} {media[0][0]} files and no images: {some_of(alike, 1)}.\n"
                "Convert them to images, such as PNG or TIFF, or move them away."
            )
