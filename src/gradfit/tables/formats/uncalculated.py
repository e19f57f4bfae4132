"""The cells of an xlsx sheet that hold a formula but not its value, as programs that never calculate write.

The workbook's reader gives them as empty, so they are sought in the sheet's own XML."""

import io
import posixpath
import re
import zipfile
import zlib
from xml.etree import ElementTree

# A cell of the type "str" with no value is a formula that was calculated, and gave empty text.
_UNCALCULATED = re.compile(
    rb'<c (?![^>]*\bt="str")[^>]*?\br="([A-Z]+)(\d+)"[^>]*>'
    rb"\s*<f\b[^>]*?(?:/>|>[^<]*</f>)\s*(?:<v\s*/>|<v></v>)?\s*</c>"
)


def uncalculated_cells(workbook: bytes, sheet: str) -> dict[int, list[tuple[int, str]]]:
    """By column, each such cell's row and its name, such as C2. Columns and rows are counted from 0."""
    cells: dict[int, list[tuple[int, str]]] = {}
    for found in _UNCALCULATED.finditer(_sheet_xml(workbook, sheet)):
        letters, row = found[1].decode(), int(found[2])
        column = 0
        for letter in letters:
            column = 26 * column + ord(letter) - ord("A") + 1
        cells.setdefault(column - 1, []).append((row - 1, f"{letters}{row}"))
    return cells


def _sheet_xml(workbook: bytes, sheet: str) -> bytes:
    """The XML of a sheet, or nothing if the workbook is not laid out as xlsx."""
    try:
        with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
            sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            paths = {link.get("Id"): link.get("Target", "") for link in links}
            attributes = {each.get("name"): each.attrib for each in sheets}[sheet]
            (link_id,) = (value for key, value in attributes.items() if key.endswith("}id"))
            return archive.read(posixpath.join("xl", paths[link_id]).lstrip("/"))
    except (zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError, ValueError):
        return b""
