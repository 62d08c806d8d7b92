"""A policy's rule as the text of a saved rule, without the hashes of its calibration rows."""

import json

from ..decisions import Rule, rule_document, rule_from_document
from ..storage import State, json_checksum


def rule_text(rule: Rule) -> str:
    return json.dumps(_without_hashes(rule_document(rule)), indent=1, ensure_ascii=False)


def rule_from_text(text: str) -> Rule:
    return rule_from_document(json.loads(text), "the policy")


def _without_hashes(saved: State) -> State:
    arguments = {name: _without_hashes(own) if name == "rule" else own for name, own in saved["arguments"].items()}
    if saved["calibration"] is None:
        return saved | {"arguments": arguments}
    calibration = saved["calibration"] | {"row_hashes": "", "row_total": None}
    checksum = json_checksum([saved["type"], arguments, calibration])
    return saved | {"arguments": arguments, "calibration": calibration, "checksum": checksum}
