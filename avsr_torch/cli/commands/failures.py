"""What a command says about a file that fails, before it goes on to the next."""

import json
import sys
from pathlib import Path

from avsr_torch.errors import InputError


def report_failure(path: Path, error: InputError, as_json: bool) -> None:
    print(error, file=sys.stderr)
    if as_json:
        print(json.dumps({"path": str(path), "error": str(error)}), flush=True)
