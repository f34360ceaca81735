"""Prints the C++ that holds the rule files named on the command line."""
import json
import sys
from pathlib import Path


def main() -> None:
    print('#include "probes/dialects/rules.h"\n\nnamespace cmwatch::dialect {\n')
    print("std::vector<RuleFile> built_in_rule_files() {\n  return {")
    for path in map(Path, sys.argv[1:]):
        text = json.dumps(json.loads(path.read_text(encoding="utf-8")), separators=(",", ":"))
        print(f'      {{"{path.name}", R"json({text})json"}},')
    print("  };\n}\n\n}  // namespace cmwatch::dialect")


if __name__ == "__main__":
    main()
