"""A policy's rule as the text of a saved rule, without the hashes of its calibration rows."""

import json
import tempfile
from pathlib import Path

from ..decisions import Rule, load_rule
from ..storage import State, json_checksum


def rule_text(rule: Rule) -> str:
    with tempfile.TemporaryDirectory() as folder:
        rule.save(path := Path(folder, "rule.json"))
        return json.dumps(_without_hashes(json.loads(path.read_bytes())), indent=1, ensure_ascii=False)


def rule_from_text(text: str) -> Rule:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "rule.json")).write_text(text, encoding="utf-8")
        return load_rule(path)


def _without_hashes(saved: State) -> State:
    arguments = {name: _without_hashes(own) if name == "rule" else own for name, own in saved["arguments"].items()}
    if saved["calibration"] is None:
        return saved | {"arguments": arguments}
    calibration = saved["calibration"] | {"row_hashes": "", "row_total": None}
    checksum = json_checksum([saved["type"], arguments, calibration])
    return saved | {"arguments": arguments, "calibration": calibration, "checksum": checksum}
