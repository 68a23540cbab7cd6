"""Writes the schemas and the references, and adds what is new to the frozen list."""

import json
import sys

from tests.contract import references, schemas, surface

DOCS = surface.PROJECT / "docs"
FOLDERS = ("reference", "schemas")


def generated():
    """The text of each file, by its path under docs/."""
    return references.pages() | {
        f"schemas/{name}.json": json.dumps(schemas.schema(name), indent=2) + "\n"
        for name in schemas.documents()
    }


def main():
    frozen, current = surface.frozen(), surface.current()
    for line in sorted(current - frozen):
        print(f"added {line}")
    surface.FROZEN.write_text(surface.HEADING + "".join(f"{x}\n" for x in sorted(frozen | current)))
    for name, text in generated().items():
        path = DOCS / name
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
            print(f"wrote docs/{name}")
    for line in (gone := sorted(frozen - current)):
        print(f"error: promised, and now gone or changed: {line}", file=sys.stderr)
    return 1 if gone else 0


if __name__ == "__main__":
    sys.exit(main())
