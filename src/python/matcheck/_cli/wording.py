"""The library's messages name Python's keywords; the command's name its flags."""

import re
from collections.abc import Iterable

from matcheck._reports import Report


def with_flags(text: str, keywords: Iterable[str]) -> str:
    flags = {keyword: "--" + keyword.replace("_", "-") for keyword in keywords}
    flags["parse_arithmetic"] = "--arithmetic"
    return re.sub(r"\w+", lambda word: flags.get(word[0], word[0]), text)


def with_advice_as_flag(report: Report) -> str:
    preset = report.diagnosis and report.diagnosis.preset
    return report.text.replace(f'declare the arithmetic "{preset}"', f"pass --arithmetic {preset}")
