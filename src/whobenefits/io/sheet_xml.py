"""What calamine does not report about a sheet, read from the workbook's XML.

That is formulas with no cached value and, in OpenDocument, merged ranges and error cells.
"""

import io
import posixpath
import re
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

Position = tuple[int, int]  # zero-based row and column indices

_XLSX_FORMULA = re.compile(rb"<(?:\w+:)?f[\s>/]")
_ODS_FEATURE = re.compile(rb':formula=|-spanned=|value-type="error"')


@dataclass
class SheetDetails:
    uncached_formulas: list[Position] = field(default_factory=list)
    merged_ranges: list[tuple[Position, Position]] = field(default_factory=list)  # inclusive
    errors: dict[Position, str] = field(default_factory=dict)


def read_sheet_details(path: Path, sheet_name: str) -> SheetDetails:
    """Empty for the binary formats, .xls and .xlsb, which store a value with every formula."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return SheetDetails()
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        if "content.xml" in members:
            return _read_ods_details(archive.read("content.xml"), sheet_name)
        if "xl/workbook.xml" in members:
            return SheetDetails(_find_uncached_formulas(archive, sheet_name))
    return SheetDetails()


def format_reference(position: Position) -> str:
    """A position in A1 notation."""
    letters, remainder = "", position[1] + 1
    while remainder:
        remainder, digit = divmod(remainder - 1, 26)
        letters = chr(ord("A") + digit) + letters
    return f"{letters}{position[0] + 1}"


def _parse_column_index(reference: str) -> int:
    number = 0
    for letter in reference.rstrip("0123456789").upper():
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1


def _strip_namespace(name: str) -> str:
    return name.rpartition("}")[2]


def _get_attributes(element: ElementTree.Element) -> dict[str, str]:
    return {_strip_namespace(name): value for name, value in element.items()}


def _find_uncached_formulas(archive: zipfile.ZipFile, sheet_name: str) -> list[Position]:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {each.get("Id"): each.get("Target", "") for each in relationships}
    sheets = map(_get_attributes, workbook.iterfind("{*}sheets/{*}sheet"))
    target = {sheet["name"]: targets[sheet["id"]] for sheet in sheets}[sheet_name]
    member = posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")
    xml = archive.read({name.lower(): name for name in archive.namelist()}[member.lower()])
    if not _XLSX_FORMULA.search(xml):
        return []
    uncached: list[Position] = []
    zero_positions: dict[int, list[Position]] = defaultdict(list)
    computed_columns = set()
    row_index = -1
    for _, row in ElementTree.iterparse(io.BytesIO(xml)):
        if not row.tag.endswith("}row"):
            continue
        namespace = row.tag.removesuffix("row")
        row_index, column_index = int(row.get("r", row_index + 2)) - 1, -1
        for cell in row:
            reference = cell.get("r")
            column_index = _parse_column_index(reference) if reference else column_index + 1
            if cell.find(f"{namespace}f") is None or cell.find(f"{namespace}is") is not None:
                continue
            value = cell.findtext(f"{namespace}v")
            if value is None or (not value and cell.get("t") != "str"):
                uncached.append((row_index, column_index))
            elif value == "0":
                zero_positions[column_index].append((row_index, column_index))
            else:
                computed_columns.add(column_index)
        row.clear()
    # XlsxWriter stores 0 for every formula and requests a recalculation on load.
    settings = workbook.find("{*}calcPr")
    if settings is not None and settings.get("fullCalcOnLoad") in ("1", "true"):
        for column_index in zero_positions.keys() - computed_columns:
            uncached += zero_positions[column_index]
    return uncached


def _read_ods_details(xml: bytes, sheet_name: str) -> SheetDetails:
    if not _ODS_FEATURE.search(xml):
        return SheetDetails()
    details, row_index = SheetDetails(), 0
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag.endswith("}table-row"):
            row_count = int(_get_attributes(element).get("number-rows-repeated", 1))
            _add_ods_row(details, element, range(row_index, row_index + row_count))
            row_index += row_count
            element.clear()
        elif element.tag.endswith("}table"):
            if _get_attributes(element).get("name") == sheet_name:
                break
            details, row_index = SheetDetails(), 0
    return details


def _add_ods_row(details: SheetDetails, row: ElementTree.Element, row_indices: range) -> None:
    column_stop = 0
    for cell in row:
        attributes = _get_attributes(cell)
        column_start = column_stop
        column_stop += int(attributes.get("number-columns-repeated", 1))
        value_types = [value for name, value in cell.items() if name.endswith("}value-type")]
        height = int(attributes.get("number-rows-spanned", 1))
        width = int(attributes.get("number-columns-spanned", 1))
        if "error" not in value_types and "formula" not in attributes and height * width == 1:
            continue
        for top, left in product(row_indices, range(column_start, column_stop)):
            if "error" in value_types:
                details.errors[top, left] = "".join(cell.itertext()).strip()
            elif "formula" in attributes and not (value_types or len(cell)):
                details.uncached_formulas.append((top, left))
            if height * width > 1:
                details.merged_ranges.append(((top, left), (top + height - 1, left + width - 1)))
