"""What a run knows of the images that its model has met. `datasets/holdout/identity.py` says what a mark is."""

from typing import Annotated

from pydantic import BaseModel, Field

# In base64, 28 bytes each.
Marks = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]*={0,2}$")]


class PhotoRecord(BaseModel, frozen=True):
    trained: Marks = ""  # by this model, or by any that it started from
    validated: Marks = ""  # and never trained on
    complete: bool = True  # whether `trained` lacks none
    caveats: list[str] = []  # on its validation score
