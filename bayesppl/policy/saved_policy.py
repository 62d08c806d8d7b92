"""What a policy consists of, its id, and its file: the terms and the rule as JSON, beside a fit without rows."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..decisions import Rule, describe
from ..densities import Density
from ..errors import InputError
from ..fitting import FitRecord, fit_bytes, read_fit
from ..storage import (
    POLICY_FORMAT,
    Flattened,
    PathLike,
    archived,
    is_policy_file,
    json_checksum,
    policy_parts,
    replacing,
    state_of,
)
from ..wording import spelled
from .rule_text import rule_from_text, rule_text

#: Hexadecimal digits. Among ten thousand policies, two share an id once in five million times. A letter
#: goes before them, so that no spreadsheet takes an id for a number.
_ID_LENGTH = 12


@dataclass(frozen=True, eq=False)
class PolicyParts:
    record: FitRecord
    rule: Rule
    required: tuple[str, ...]
    refer: Any
    keeps_rows: bool

    def with_id(self) -> "PolicyParts":
        """The fit's fingerprint stands for what was learned. Its seed decides only through the draws."""
        record, own = self.record, describe(self.rule)
        draws = state_of(replace(record.options, progress=False)) if own.uses_stability or own.uses_typicality else None
        ranges = record.ranges and state_of(record.ranges)
        fit = [record.fingerprint, record.shares.mean, state_of(record.reading), record.file_reading, ranges, draws]
        flat = Flattened.of([fit, self.required, self.refer, self.keeps_rows])
        content = [flat.outline, [array.tobytes().hex() for array in flat.arrays], json.loads(rule_text(self.rule))]
        return replace(self, record=replace(record, policy_id=f"p{json_checksum(content)[:_ID_LENGTH]}"))


def write_policy(parts: PolicyParts, path: PathLike) -> None:
    record = parts.record
    members = {"rule.json": rule_text(parts.rule).encode(), "fit.nc": fit_bytes(record)}
    terms = {
        POLICY_FORMAT.key: POLICY_FORMAT.version,
        "id": record.policy_id,
        "class_prior": list(zip(record.layout.labels, record.shares.mean.tolist(), strict=True)),
        "required": parts.required,
        "refer": parts.refer,
        "keep_rows": parts.keeps_rows,
        "subjects": record.forgotten_subjects,
        "times": record.forgotten_times,
    }
    text = json.dumps(terms | {"checksum": _checksum(terms, members)}, indent=1, ensure_ascii=False)
    with replacing(path) as scratch:
        scratch.write_bytes(archived(members | {"policy.json": text.encode()}))


def read_policy(path: PathLike, given: Sequence[Density]) -> PolicyParts:
    terms, members = _verified(path)
    record = read_fit(path, given, members["fit.nc"])
    record = replace(
        record, policy_id=terms["id"], forgotten_subjects=terms["subjects"], forgotten_times=terms["times"]
    )
    rule = rule_from_text(members["rule.json"].decode())
    return PolicyParts(record, rule, tuple(terms["required"]), terms["refer"], terms["keep_rows"])


def _verified(path: PathLike) -> tuple[dict[str, Any], dict[str, bytes]]:
    try:
        Path(path).expanduser().open("rb").close()
    except OSError as error:
        raise InputError(f"Cannot read the policy {path}: {error.strerror}. Check the path.") from None
    if not is_policy_file(path):
        remedy = spelled("bp.Policy(fit, rule).save(path)", "bayesppl policy")
        raise InputError(f"{path} is not a saved policy. Write one with {remedy}.")
    try:
        members = policy_parts(path)
        terms = json.loads(members.pop("policy.json"))
        POLICY_FORMAT.require_readable(terms[POLICY_FORMAT.key], path)
        if terms.pop("checksum") != _checksum(terms, members):
            raise ValueError("its content does not match its checksum")
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A damaged archive raises whatever its reader happens to.
        raise InputError(
            f"{path} is not the policy that was saved: it is truncated, damaged or edited ({error}). Copy it again, or "
            "make a new policy."
        ) from None
    return POLICY_FORMAT.migrated(terms, terms[POLICY_FORMAT.key]), members


def _checksum(terms: dict[str, Any], members: dict[str, bytes]) -> str:
    return json_checksum([terms, {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}])
