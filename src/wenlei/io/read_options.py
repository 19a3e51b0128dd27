"""The options for reading data. The CLI imports this module at start-up, so it must not import NumPy or Polars."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, TypedDict, Unpack

from wenlei.errors import WenleiError
from wenlei.io.detection.column_names import is_positional

if TYPE_CHECKING:
    from wenlei.data.dataset import Columns


class ReadOptions(TypedDict, total=False):
    """The keyword arguments of every function that reads data. An unset or None option is detected from the data.

    The CLI derives its flags and their help from this class. A column is given by name or by 1-based position.
    """

    text_column: Annotated[str | Sequence[str] | None, "The text column. Several are joined with a line break."]
    pair_column: Annotated[str | None, "The column with the second text of each pair."]
    label_column: Annotated[
        str | Sequence[str] | None,
        "The label column, or the 0/1 class columns as a,b,c. Several are the levels of a hierarchy, from the top.",
    ]
    weight_column: Annotated[str | None, "The column of sample weights. Default: equal weights."]
    label_separator: Annotated[str | None, "The separator of several labels in a cell. 'none' keeps each cell whole."]
    level_separator: Annotated[str | None, "The separator of the levels in a hierarchical label, such as / in a/b."]
    sheet: Annotated[str | int | None, "A workbook's sheet or a JSON file's split, by name or position."]
    encoding: Annotated[str | None, "The file's encoding, such as gb18030. Default: detected."]
    separator: Annotated[str | None, "The column separator of a text file. Default: detected."]


#: The description of each option, by name.
READ_OPTION_DESCRIPTIONS: dict[str, str] = {
    name: annotation.__metadata__[0] for name, annotation in ReadOptions.__annotations__.items()
}
SINGLE_COLUMN_OPTIONS = ("pair_column", "weight_column")
MULTI_COLUMN_OPTIONS = ("text_column", "label_column")


class ReadRequest:
    """The validated arguments of one read, which the format readers and the detection steps share."""

    def __init__(
        self,
        source: str,
        labeled: bool,
        default_columns: "Columns | None" = None,
        *,
        keep_originals: bool = True,
        **options: Unpack[ReadOptions],
    ) -> None:
        for name, value in options.items():
            if name not in READ_OPTION_DESCRIPTIONS:
                raise WenleiError(f"There is no option {name!r}. Options: {', '.join(READ_OPTION_DESCRIPTIONS)}.")
            if name in SINGLE_COLUMN_OPTIONS and not isinstance(value, str | int | None):
                raise WenleiError(f"`{name}` takes one column name, not {value!r}. Pass a single column.")
        #: The name of the source in messages.
        self.source = source
        self.labeled = labeled
        self.default_columns = default_columns
        #: If false, a reader may omit the metadata that is described in ``originals``.
        self.keep_originals = keep_originals
        self.options = options

    @property
    def text_columns(self) -> list[str]:
        return _list_column_names(self.options.get("text_column") or None)

    @property
    def label_columns(self) -> list[str]:
        return _list_column_names(self.options.get("label_column"))

    @property
    def expected_names(self) -> list[str]:
        """The column names in the options and in ``default_columns``, which identify a header row."""
        names = [*self.text_columns, self.options.get("pair_column"), *self.label_columns]
        if saved := self.default_columns:
            names += [*saved.text, saved.pair, *saved.label_columns]
        return [name for name in map(str, filter(None, names)) if not name.isdigit() and not is_positional(name)]


def _list_column_names(names: str | int | Sequence[str] | None) -> list[str]:
    if names is None or isinstance(names, str | int):
        return [] if names is None else [str(names)]
    return list(map(str, names))
