"""compiled_sources.py BUILD lists, once each, the source files that the build compiles."""
import json
import sys
from pathlib import Path

build = Path(sys.argv[1])
files = {(build / entry["file"]).resolve() for entry in json.loads((build / "compile_commands.json").read_text())}
for file in sorted(files):
    if not file.is_relative_to(build):
        print(file.relative_to(Path.cwd()))
