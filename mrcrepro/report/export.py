"""Tables with captions, exported as HTML, Markdown, LaTeX, CSV or xlsx with all cell text escaped."""

import html
import os
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
lazy import openpyxl

from mrcrepro.errors import InputError
from mrcrepro.utils.files import atomic_write

EXPORT_SUFFIXES = (".md", ".tex", ".csv", ".xlsx")
XLSX_MAX_CELL_CHARACTERS = 32_767
_LATEX_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": "$<$",
        ">": "$>$",
        "[": "{[}",
        "]": "{]}",
    }
    | {character: f"\\{character}" for character in "&%$#_{}"}
)
_MARKDOWN_SYNTAX = re.compile(r"([\\`*_|<>$&!]|\](?=[(\[]))")
_FORMULA_PREFIX = re.compile(r"\s*[=+\-@＝＋－＠]")
_SIGNED_DECIMAL = re.compile(r"[+-]?\d+(\.\d+)?")
_ESTIMATE = re.compile(r"[-+\d.]+ \[[-+\d.]+, [-+\d.]+\]")
_XML_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


@dataclass(frozen=True, repr=False)
class ReportTable:
    """A DataFrame that displays all of its rows, with a `caption` that names the scale of the results."""

    frame: pd.DataFrame
    caption: str = ""
    decimals: int = 1

    @classmethod
    def from_rows(cls, rows: Mapping[Any, Mapping[str, Any]], caption: str = "") -> Self:
        """Create a table from a mapping of index label to the row's values by column."""
        return cls(pd.DataFrame(list(rows.values()), index=list(rows), dtype=object), caption)

    def head(self, row_count: int) -> Self:
        """Return a table of the first `row_count` rows."""
        return replace(self, frame=self.frame.head(row_count))

    def only(self, *columns: str) -> Self:
        """Return a table of `columns`."""
        return replace(self, frame=self.frame[list(columns)])

    def _format_rows(self) -> list[list[str]]:
        """Return the header and then each row as text, with the index as the first column."""
        header = [str(self.frame.index.name or ""), *map(str, self.frame.columns)]
        rows = [[_format_value(value, self.decimals) for value in row] for row in self.frame.itertuples(name=None)]
        return [header, *rows]

    def __repr__(self) -> str:
        lines = [" | ".join(row) for row in self._format_rows()]
        return "\n".join([*lines, self.caption])

    def _repr_html_(self) -> str:
        header, *rows = self._format_rows()
        body = "".join(_format_html_row(row, "td") for row in rows)
        # These classes stop MathJax from typesetting text between two dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore"><table style="margin-left:0">'
            f"<thead>{_format_html_row(header, 'th')}</thead><tbody>{body}</tbody></table>"
            f"<p><small>{html.escape(self.caption)}</small></p></div>"
        )

    def to_markdown(self) -> str:
        """Return a Markdown table, followed by the caption."""
        header, *rows = [[_escape_markdown(cell) for cell in row] for row in self._format_rows()]
        separator = ["---"] * len(header)
        lines = [f"| {' | '.join(row)} |" for row in (header, separator, *rows)]
        return "\n".join([*lines, "", _escape_markdown(self.caption)]).strip() + "\n"

    def to_latex(self) -> str:
        """Return a LaTeX `table` environment with the caption."""
        header, *rows = [" & ".join(map(_escape_latex, row)) + r" \\" for row in self._format_rows()]
        column_alignments = "l" * (len(self.frame.columns) + 1)
        lines = [
            r"\begin{table}",
            rf"\begin{{tabular}}{{{column_alignments}}}",
            r"\hline",
            header,
            r"\hline",
            *rows,
            r"\hline",
            r"\end{tabular}",
            rf"\caption{{{_escape_latex(self.caption)}}}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the table in the format of `path`'s suffix: .md, .tex, .csv or .xlsx.

        Raises:
            InputError: If the suffix is unsupported, or if `path` has different content and `overwrite` is False.
        """
        output_path = check_output_path(path, overwrite=True)
        suffix = output_path.suffix.lower()
        with atomic_write(output_path) as temporary_path:
            if suffix == ".xlsx":
                self._write_xlsx(temporary_path)
            elif suffix == ".csv":
                self._write_csv(temporary_path)
            else:
                temporary_path.write_text(self.to_markdown() if suffix == ".md" else self.to_latex(), "utf-8")
            if not overwrite and output_path.exists() and _read_content(output_path) != _read_content(temporary_path):
                raise InputError(f"{output_path} exists with different content. Use another path, or set `overwrite`.")

    def _write_csv(self, path: Path) -> None:
        rows = [[escape_formula(cell) for cell in row] for row in self._format_rows()]
        # Excel requires the byte-order mark to decode a CSV file as UTF-8.
        pd.DataFrame(rows).to_csv(path, header=False, index=False, encoding="utf-8-sig")

    def _write_xlsx(self, path: Path) -> None:
        """Write numeric values as numeric cells, and all other values as string cells, which are never formulas."""
        workbook = openpyxl.Workbook()
        text_rows = self._format_rows()
        value_rows = [text_rows[0], *self.frame.itertuples(name=None)]
        for row_number, (texts, values) in enumerate(zip(text_rows, value_rows, strict=True), 1):
            for column_number, (text, value) in enumerate(zip(texts, values, strict=True), 1):
                if len(text) > XLSX_MAX_CELL_CHARACTERS:
                    raise InputError(
                        f"Row {row_number}, column {column_number} has {len(text):,} characters, over the xlsx limit "
                        f"of {XLSX_MAX_CELL_CHARACTERS:,}. Save the table as CSV."
                    )
                cell = workbook.active.cell(row_number, column_number, _XML_CONTROL_CHARACTERS.sub(" ", text))
                cell.data_type = "s"
                if text and pd.api.types.is_number(value):
                    cell.value = value
        workbook.save(path)


def check_output_path(path: str | Path, *, overwrite: bool) -> Path:
    """Return `path` with `~` expanded, or raise InputError if a table cannot be saved there."""
    output_path = Path(path).expanduser()
    if output_path.suffix.lower() not in EXPORT_SUFFIXES:
        raise InputError(f"{output_path}: the suffix must be .md, .tex, .csv or .xlsx, but is {output_path.suffix!r}.")
    if output_path.is_dir():
        raise InputError(f"{output_path} is a directory. Specify a file.")
    if output_path.exists() and not overwrite:
        raise InputError(f"{output_path} exists. Use another path, or set `overwrite`.")
    existing_parent = next(parent for parent in output_path.absolute().parents if parent.exists())
    if not (existing_parent.is_dir() and os.access(existing_parent, os.W_OK)):
        raise InputError(f"Cannot write {output_path}: {existing_parent} is not a writable directory.")
    return output_path


def _format_value(value: Any, decimals: int) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.{decimals}f}" if isinstance(value, float) else str(value)


def _format_html_row(cells: list[str], tag: str) -> str:
    elements = []
    for cell in cells:
        style = "text-align:left;white-space:nowrap" if _ESTIMATE.fullmatch(cell) else "text-align:left"
        elements.append(f'<{tag} style="{style}">{html.escape(cell)}</{tag}>')
    return f"<tr>{''.join(elements)}</tr>"


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\1", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX_ESCAPES)


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet application would evaluate `text` as a formula."""
    is_formula = _FORMULA_PREFIX.match(text) and not _SIGNED_DECIMAL.fullmatch(text)
    return f"'{text}" if is_formula else text


def _read_content(path: Path) -> bytes | dict[str, bytes]:
    """Return the bytes of a text file, or those of each member of a workbook except the one with timestamps."""
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist() if name != "docProps/core.xml"}
