"""The column of a table that says which images show one part, patient or clip."""

from dataclasses import dataclass, field


@dataclass
class GroupColumn:
    heading: str = ""  # empty where no column is named by --group, or evident
    cells: dict[str, str] = field(default_factory=dict)  # by the `str` of each image that has one
    headings: list[str] = field(default_factory=list)  # of all the columns that were seen, for messages
