"""The library's messages name Python's keywords; the command's name its flags."""

import re

_KEYWORDS = re.compile(
    # Some are plain words too, so those count only as the subject of an error.
    r"(?<![\w-])(?:[ar]?tol|mask_value|max_bias_ulps)\b"
    r"|(?:^|(?<=: ))(?:groups|seed|alpha|beta)(?= is )"
)
_PHRASES = {
    "parse_arithmetic:": "--arithmetic:",
    "; a wider one needs allow_wider_reference": "",
}
_DECLARATION = re.compile(r'declare the arithmetic "([\w+]+)"')


def with_flags(text: str) -> str:
    for phrase, replacement in _PHRASES.items():
        text = text.replace(phrase, replacement)
    text = _DECLARATION.sub(r"pass --arithmetic \1", text)
    return _KEYWORDS.sub(lambda word: "--" + word[0].replace("_", "-"), text)
