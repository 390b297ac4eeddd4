"""Starts the `matcheck` command. It lies outside the package, whose own import can fail."""

import json
import sys
from typing import NoReturn


def run() -> NoReturn:
    try:
        from matcheck._cli import main
    # Python would exit with 1, which means a wrong tensor.
    except Exception as error:
        message = f"could not start: {error!r}"
        print(f"matcheck: {message}", file=sys.stderr)
        if "--json" in sys.argv and sys.argv[1] != "run":
            print(json.dumps({"verdict": "error", "text": message}))
        sys.exit(2)
    main.run()
