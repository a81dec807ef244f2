"""The results as JSON."""

import json
from dataclasses import asdict

from .libraries import EXPERT, OURS, PLAIN


def as_record(table_title, outcome):
    row = outcome.row
    record = {
        "table": table_title,
        "name": row.name,
        "nbytes": row.work.nbytes,
        "target": row.target,
        "speedup": {tier: outcome.speedup(tier) for tier in (PLAIN, EXPERT)},
        "share_of_target": outcome.share_of_target,
        "share_of_ceiling": outcome.share_of_ceiling,
        "share_hidden": outcome.share_hidden,
        "met": outcome.is_met,
        "wall_seconds": outcome.wall_seconds,
        "contenders": [asdict(result) for result in outcome.results],
    }
    if row.conditions:
        record["interface"] = row.interface
        record["seconds"] = {
            condition: {tier: outcome.seconds(tier, condition) for tier in (OURS, PLAIN)}
            for condition in row.conditions
        }
    return record


def read_run(path):
    """Return the records in a RecordFile, and what they ran on."""
    document = json.loads(path.read_text())
    return document["rows"], document["machine"]


class RecordFile:
    """A JSON document that is whole after every row, though only its end is ever rewritten."""

    def __init__(self, path, command, bench):
        facts = {"command": command, "machine": bench.machine, "ceilings": asdict(bench.ceilings)}
        self._path, self._end_of_rows, self._separator = path, 0, ""
        path.write_bytes(b"")
        self._extend(json.dumps(facts).removesuffix("}") + ', "rows": [')

    def _extend(self, text, closing="}"):
        with self._path.open("r+b") as file:
            file.seek(self._end_of_rows)
            file.write(f"{text}\n]{closing}\n".encode())
        self._end_of_rows += len(text)

    def append(self, record):
        self._extend(f"{self._separator}\n{json.dumps(record)}")
        self._separator = ","

    def finish(self, **totals):
        self._extend("", ", " + json.dumps(totals).removeprefix("{"))
