"""Reading CSV, TSV and Parquet files, gzipped or not."""

import gzip
import io
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, cast

import pandas as pd

from cdrop_cli.base.errors import InputError, describe, unknown
from cdrop_cli.data.dataset import Array
from cdrop_cli.data.tables.cells import MISSING, Cells, folded, tidy
from cdrop_cli.data.tables.layout import find_layout
from cdrop_cli.data.tables.parsing import cells_of, decimal_mark, texts_of

MAX_ROWS = 20_000_000
MAX_COLUMNS = 50_000
MAX_CELLS = 500_000_000
_SAMPLE_BYTES = 2**18
_SAMPLE_LINES = 20
_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?")


class Sheet:
    """A table's columns by name. One is parsed only when it is asked for, so an ignored one may hold anything."""

    def __init__(self, frame: Any, source: object, mark: str = ".") -> None:
        names = [tidy(str(name)) or f"column {place + 1}" for place, name in enumerate(frame.columns)]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{source}: two columns are named '{repeated[0]}'; the header needs a name for each")
        self._frame, self.source, self._mark = frame.set_axis(names, axis=1), source, mark
        self.names = names
        self._alike: dict[str, list[str]] = {}
        for name in names:
            self._alike.setdefault(folded(name), []).append(name)

    def __len__(self) -> int:
        return len(self._frame)

    def find(self, name: str) -> str:
        """The column of that name, in any letter case."""
        alike = self._alike.get(folded(name), [])
        if tidy(name) in alike:
            return tidy(name)
        if len(alike) > 1:
            raise InputError(f"{self.source}: '{name}' could be the column '{alike[0]}' or '{alike[1]}'")
        if not alike:
            raise InputError(f"{self.source}: {unknown('column', name, self.names)}")
        return alike[0]

    def cells(self, name: str) -> Cells:
        column = self._frame[self.find(name)]
        try:
            return cells_of(column, self._mark)
        except InputError as error:
            raise InputError(f"{self.source}: column '{name}': {error}, or ignore the column") from None

    def texts(self, name: str) -> Array:
        return texts_of(self._frame[self.find(name)])


def _require_within_limits(rows: int, columns: int) -> None:
    for count, limit, what in ((columns, MAX_COLUMNS, "columns"), (rows, MAX_ROWS, "rows")):
        if count > limit:
            raise InputError(f"it has more than {limit:,} {what}, which is the limit")
    if rows * columns > MAX_CELLS:
        raise InputError(f"it has more than {MAX_CELLS:,} cells, which is the limit")


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file


def _parquet(file: IO[bytes]) -> Any:
    from pyarrow.parquet import ParquetFile

    stored = ParquetFile(io.BytesIO(file.read()) if isinstance(file, gzip.GzipFile) else file)
    _require_within_limits(stored.metadata.num_rows, stored.metadata.num_columns)
    frame = stored.read().to_pandas(ignore_metadata=True)
    return frame.drop(columns=[name for name in frame.columns if name.startswith("__index_level_")])


def _is_footer(frame: Any) -> bool:
    """Whether the last row is a total or a remark."""
    last = frame.iloc[-1].dropna()
    if not isinstance(first := last.iloc[0], str) or (frame[last.index[0]] == first).sum() > 1:
        return False
    is_remark = len(last) == 1 < frame.shape[1] - 1 and last.index[0] == 0 and not first.strip().isalnum()
    return is_remark or bool(_TOTAL.fullmatch(folded(first)))


def _only_data(frame: Any, header: list[str]) -> Any:
    """Without empty rows, repeats of the header, and what follows the data."""
    named = next(place for place, name in enumerate(header) if name)
    repeats = frame[named] == header[named]
    if len(header) > named + 1:
        repeats &= frame[named + 1].fillna("") == header[named + 1] if repeats.any() else False
    if (idle := repeats | frame.isna().all(axis=1)).any():
        frame = frame[~idle]
    while len(frame) and _is_footer(frame):
        frame = frame.iloc[:-1]
    return frame


def _delimited(file: IO[bytes], wanted: Collection[str], as_text: Collection[str]) -> tuple[Any, str]:
    """The rows, and their decimal mark."""
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    layout = find_layout([*islice(text, _SAMPLE_LINES), *text.readlines(_SAMPLE_BYTES)], wanted)
    header, lines = layout.header, -layout.lines
    _require_within_limits(0, len(header))
    text.seek(0)
    while block := text.read(2**22):
        _require_within_limits(lines := lines + block.count("\n"), len(header))
    text.seek(0)
    for _ in range(layout.lines):
        text.readline()
    mark = decimal_mark((cell for row in layout.sample for cell in row), layout.delimiter)
    verbatim = set(map(folded, as_text))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `cells_of` takes numbers and text together
        warnings.simplefilter("error", pd.errors.ParserWarning)
        try:
            frame = pd.read_csv(
                text,
                sep=layout.delimiter,
                decimal=mark,
                names=range(len(header) + 1),  # one more, for a delimiter that ends each line
                index_col=False,
                dtype={place: object for place, name in enumerate(header) if folded(name) in verbatim},
                na_values=MISSING,
                keep_default_na=False,
                skipinitialspace=True,
            )
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            line = re.search(r"fields in line (\d+)", str(error))
            if "EOF inside string" in str(error):
                raise InputError("a quotation mark opens a cell and nothing closes it") from None
            raise _too_many_cells(f"line {int(line[1]) + layout.lines:,}" if line else "a row", header) from None
    if (overflows := frame.pop(len(header)).notna()).any():
        raise _too_many_cells(f"row {overflows.argmax() + 1:,}", header)
    frame = _only_data(frame, header)
    kept = [place for place, name in enumerate(header) if name or frame[place].notna().any()]
    return frame[kept].set_axis([header[place] for place in kept], axis=1), mark


def _too_many_cells(where: str, header: list[str]) -> InputError:
    return InputError(f"{where} has more cells than the header's {len(header):,}; quote a cell that has the delimiter")


def read_sheet(path: Path, wanted: Collection[str] = (), as_text: Collection[str] = ()) -> Sheet:
    """`wanted` names tell the header from a title above it. Columns `as_text` keep their spelling."""
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a table" if path.is_dir() else f"{path} does not exist")
    try:
        with _opened(path) as file:
            start = file.read(4)
            file.seek(0)
            if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
                raise InputError("it is a workbook or an archive; save the table as CSV")
            frame, mark = (_parquet(file), ".") if start == b"PAR1" else _delimited(file, wanted, as_text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path}: {describe(error)}") from None
    if not len(frame):
        raise InputError(f"{path} has no rows below its header")
    return Sheet(frame, path, mark)
