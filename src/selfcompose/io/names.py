"""Names that carry a running number, such as `field_2` and `field_10`."""

import re


def natural_order(name: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def without_numbers(name: str) -> str:
    return re.sub(r"[_\- ]?\d+", "", name)
