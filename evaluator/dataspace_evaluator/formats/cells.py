"""SQL that checks whether a cell of text has a type, and converts it to a value of that type.

DuckDB's own casts are too forgiving: they round `1.5` to an int, and ignore a time's zone.
"""

from ..model.refinements import Column, ColumnType
from .sql import matches

INT = r"[+-]?[0-9]+"
FLOAT = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|(?i:inf(?:inity)?))"
DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
TIME = r"(?:[01][0-9]|2[0-3]):[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?"
ZONE = r"(?:Z|[+-][0-9]{2}(?::?[0-9]{2})?)"
NANOSECONDS = r":[0-9]{2}\.[0-9]{6}0*[1-9]"

EXAMPLES: dict[ColumnType, str] = {
    "int": "a whole number that fits in 64 bits",
    "float": "a number with a decimal point, such as `1.5` or `2e-3`",
    "string": "any text",
    "bool": "`true` or `false`",
    "date": "written `2024-01-31`",
    "timestamp": "written `2024-01-31T14:30:00`",
}


def typed_value(cell: str, column: Column) -> str:
    """Return SQL for a cell's value, which is NULL if the cell is missing or lacks the type."""
    match column.type:
        case "int":
            exact = f"try_cast({cell} AS BIGINT)"
            is_int = f"{exact}::VARCHAR = {cell} OR {matches(cell, INT)}"
            return f"CASE WHEN {is_int} THEN {exact} END"
        case "float":
            return f"CASE WHEN {matches(cell, FLOAT)} THEN try_cast({cell} AS DOUBLE) END"
        case "bool":
            return f"CASE lower({cell}) WHEN 'true' THEN true WHEN 'false' THEN false END"
        case "date":
            exact = f"try_cast({cell} AS DATE)"
            return f"CASE WHEN strlen({cell}) = 10 AND {exact}::VARCHAR = {cell} THEN {exact} END"
        case "timestamp":
            local, zoned = rf"{DATE}(?:[T ]{TIME})?", rf"{DATE}[T ]{TIME}{ZONE}"
            return f"""CASE WHEN starts_with({cell}, '0000') THEN NULL
                WHEN {matches(cell, local)} THEN try_cast({cell} AS TIMESTAMP)
                WHEN {matches(cell, zoned)} THEN {in_utc(cell)} END"""
    return f"nullif({cell}, '')" if column.is_nullable else cell


def in_utc(cell: str) -> str:
    """Return SQL that converts an ISO time with a zone to UTC."""
    with_seconds = rf"regexp_replace({cell}, '^(.{{16}})([Z+-])', '\1:00\2')"
    return f"make_timestamp(epoch_us(try_cast({with_seconds} AS TIMESTAMPTZ)))"


def has_nanoseconds(cell: str) -> str:
    """Return SQL for whether a time has digits past its microseconds."""
    return f"CASE WHEN strlen({cell}) > 21 THEN regexp_matches({cell}, '{NANOSECONDS}') END"


def fits_nanoseconds(cell: str) -> str:
    """Return SQL for whether an ISO time is in a year that 64 bits of nanoseconds reach."""
    return f"(({cell})[:4] BETWEEN '1678' AND '2261')"


def in_nanoseconds(cell: str, column: Column) -> str:
    """Return SQL for a time with all its digits. DuckDB's own cast would ignore its zone."""
    ticks = f"epoch_us({typed_value(cell, column)}) * 1000 + {_last_digits(cell)}::BIGINT"
    return f"make_timestamp_ns({ticks})"


def as_iso(cell: str, column: Column) -> str:
    """Return SQL for a time as Python writes it, with nine decimal places if it needs them."""
    text = f"strftime({typed_value(cell, column)}, '%Y-%m-%dT%H:%M:%S.%f') || {_last_digits(cell)}"
    return rf"regexp_replace({text}, '\.0{{9}}$|000$', '')"


def _last_digits(cell: str) -> str:
    """Return SQL for the three digits of a time that follow its microseconds."""
    return rf"rpad(regexp_extract({cell}, '\.[0-9]{{6}}([0-9]+)', 1), 3, '0')"


def is_invalid(cell: str, column: Column) -> str:
    """Return SQL for whether a cell lacks the column's type, or is missing and may not be."""
    is_null = f"({typed_value(cell, column)}) IS NULL"
    return f"({is_null} AND {cell} <> '')" if column.is_nullable else is_null


def for_csv(cell: str) -> str:
    """Return SQL for a cell as canonical CSV, which has quotes only if it needs them."""
    needs_quotes = f"""regexp_matches({cell}, '[",\\r\\n]') OR {cell} = ''"""
    return f"""CASE WHEN {needs_quotes} THEN '"' || replace({cell}, '"', '""') || '"'
        ELSE coalesce({cell}, '') END"""
