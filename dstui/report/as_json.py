"""This module writes the diagnosis as the JSON of docs/reference.md."""

import json
import math
from datetime import datetime

from dstui.common.clues import Progress
from dstui.records.diagnosis import Diagnosis, Fix

SCHEMA = 1


def to_json(diagnosis: Diagnosis) -> str:
    return json.dumps(diagnosis_record(diagnosis), indent=2)


def diagnosis_record(diagnosis: Diagnosis) -> dict[str, object]:
    return {
        "schema": SCHEMA,
        "outcome": diagnosis.outcome,
        "cause": diagnosis.cause,
        "confidence": diagnosis.confidence,
        "summary": diagnosis.summary,
        "ranks": diagnosis.ranks,
        "suspects": [{"rank": one.rank, "why": one.why} for one in diagnosis.suspects],
        "hosts": diagnosis.hosts,
        "moment": _iso(diagnosis.moment),
        "step": diagnosis.step,
        "exit_code": diagnosis.exit_code,
        "evidence": [
            {"note": one.note, "file": one.file, "line": one.line, "text": one.text} for one in diagnosis.evidence
        ],
        "alternatives": [{"cause": one.cause, "why": one.why} for one in diagnosis.alternatives],
        "ruled_out": [{"cause": one.cause, "why": one.why} for one in diagnosis.ruled_out],
        "notes": diagnosis.notes,
        "fixes": list(map(fix_record, diagnosis.fixes)),
        "files": diagnosis.files,
        "warnings": [
            {
                "kind": one.kind,
                "text": one.text,
                "evidence": one.evidence,
                "advice": one.advice,
                "seconds_left": one.seconds_left,
                "command": one.command,
            }
            for one in diagnosis.warnings
        ],
        "checkpoint": vars(diagnosis.checkpoint) if diagnosis.checkpoint else None,
        "torn_checkpoints": list(map(vars, diagnosis.torn_checkpoints)),
        "progress": _progress_record(diagnosis.progress) if diagnosis.progress else None,
    }


def _progress_record(progress: Progress) -> dict[str, object]:
    """JSON has no NaN."""
    return {
        "step": progress.step,
        "total": progress.total,
        "loss": progress.loss if progress.loss is not None and math.isfinite(progress.loss) else None,
        "seconds_left": None if progress.seconds_left is None else round(progress.seconds_left),
    }


def fix_record(fix: Fix) -> dict[str, object]:
    return {
        "title": fix.title,
        "detail": fix.detail,
        "command": fix.command,
        "effect": fix.effect,
        "diff": "\n".join(fix.diff) or None,
        "table": "\n".join(fix.table) or None,
    }


def _iso(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="milliseconds") if moment else None
