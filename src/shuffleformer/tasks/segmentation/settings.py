"""The settings that only segmenters have."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from shuffleformer.config.settings import Column, Share, Side, TrainConfig, chosen

Scale = Annotated[float, Field(gt=0, le=16)]
NARROW = "pyramid_segmenter"  # among the stored networks


class SegmenterSettings(TrainConfig):
    ignore_index: NonNegativeInt | None = 255
    """The mask value that the loss and the scores ignore. Unless you give this setting, 255 becomes a class if the
    masks use it as one, as black and white masks do."""
    label_shift: bool = chosen(False)
    """Ignore the mask value 0 and count the classes from 1, as in ADE20K."""
    binary_masks: bool = False
    """Read masks as two classes: 0 is background, and any other value is foreground."""
    class_names: Path | None = None
    """A text file with one class name per line. By default, a file such as classes.txt in the data folder."""
    color_table: Path | None = None
    """For colour masks, a text file with a class and its RGB colour on each line, as in "sky 70 130 180"."""
    background: Column | None = chosen(None, "from the masks")
    """The name of the background class, or none. Its areas are not listed as objects."""
    pyramid: Literal["narrow", "wide"] = chosen("wide")
    """The decoder after the backbone. wide is the paper's Semantic FPN; narrow takes a third less time."""
    fit: tuple[Side, Side] | None = chosen(None)
    """Resize each image so that its long and short side fit within these two lengths, in pixels."""
    scale_range: tuple[Scale, Scale] = chosen((1, 1))
    """The smallest and largest factor of the random rescaling before each training crop."""
    max_class_share: Annotated[float, Field(gt=0, le=1)] = chosen(1)
    """Pick another training crop, up to ten times, if one class covers this fraction of it."""
    object_crops: Share = chosen(0)
    """The fraction of training crops that are placed on an object. Each class in the mask is equally likely."""
    true_areas: bool = chosen(False)
    """Before each evaluation, adjust the last layer's bias so that each class's predicted area matches its labelled
    area. Otherwise class weights make rare objects too large."""
    photometric: bool = chosen(False)
    """Change brightness, contrast, saturation and hue at random."""
    loss: Literal["ce", "focal", "dice", "ce+dice", "focal+dice"] = "ce"
    """The loss: cross-entropy (ce), focal loss, Dice loss, or a sum of two. Focal and Dice suit small objects."""
