"""Model values as JSON, whatever outside text they hold."""

import json

import msgspec


def as_json(value: object) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:  # A name that was not UTF-8 when we read it.
        text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False)
        return text.encode(errors="replace").decode()
