"""A policy's rule as the text of a saved rule, without the hashes of its calibration rows."""

import json

from ..decisions import Rule, rule_checksum, rule_document, rule_from_document
from ..storage import State


def rule_text(rule: Rule) -> str:
    return json.dumps(_without_hashes(rule_document(rule)), indent=1, ensure_ascii=False)


def rule_from_text(text: str) -> Rule:
    return rule_from_document(json.loads(text), "the policy")


def _without_hashes(saved: State) -> State:
    arguments = {name: _without_hashes(own) if name == "rule" else own for name, own in saved["arguments"].items()}
    if saved["calibration"] is None:
        return saved | {"arguments": arguments}
    calibration = saved["calibration"] | {"row_hashes": "", "row_total": None}
    state = saved | {"arguments": arguments, "calibration": calibration}
    return state | {"checksum": rule_checksum(state)}
