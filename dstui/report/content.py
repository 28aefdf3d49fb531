"""What a report says, in order, with the secrets removed."""

from dstui import __version__
from dstui.common.text import one_line
from dstui.diagnose.understanding import job_of
from dstui.job.command import quoted, shell_line
from dstui.job.config import JobConfig
from dstui.job.summary import summary_of
from dstui.records.diagnosis import Diagnosis, Fix
from dstui.report import machine, paragraphs
from dstui.report.blocks import Block, facts, section
from dstui.report.excerpts import excerpt_blocks, excerpts_of
from dstui.report.log_text import log_texts
from dstui.report.session_secrets import as_text, redactor_for
from dstui.report.versions import versions_of
from dstui.rundir.liveness import is_local
from dstui.session.session import Session


def content_of(session: Session) -> list[Block]:
    verdict, recording = session.verdict(), session.source.recording
    job = verdict.case.job if verdict.case else job_of(verdict.launch, session.state())
    measured = recording if recording and machine.measured_the_job(recording, verdict) else None
    excerpts = excerpts_of(session)
    texts = log_texts(session)
    texts += ["\n".join(excerpt.lines.values()) for excerpt in excerpts]
    versions = versions_of(texts, machine.local_process(measured, verdict) if measured else None)
    variables = sorted(measured.context.variables.items()) if measured else []
    environment = "\n".join(f"{name}={quoted(value)}" for name, value in variables)
    before = [
        *_headline(verdict.diagnosis),
        *section("Evidence", _reasoning(verdict.diagnosis) + _gaps(session)),
        *section("Fixes", [block for pair in enumerate(verdict.diagnosis.fixes, 1) for block in _fix(*pair)]),
    ]
    after = [
        *section("Versions", facts({"dstui": __version__} | versions)),
        *section("Hardware", facts(machine.hardware(measured, verdict)) if measured else []),
        *section("Limits", facts(machine.limits(measured, verdict)) if measured else []),
        *section("Command", _command(job)),
        *section("Environment", [Block("code", environment)] if environment else []),
        *section("DeepSpeed config", _config(job, session)),
    ]
    redact = redactor_for(session, texts, [block.text for block in (*before, *after)]).redact
    lines = section("Log", [block for excerpt in excerpts for block in excerpt_blocks(excerpt, redact)])
    return [block.changed(redact) for block in (*before, *lines, *after)]


def _headline(diagnosis: Diagnosis) -> list[Block]:
    known = {
        "Outcome": diagnosis.outcome,
        "Cause": diagnosis.cause,
        "Confidence": diagnosis.confidence if diagnosis.failed else None,
        "Moment": diagnosis.moment.isoformat(" ", "seconds") if diagnosis.moment else None,
    }
    return [Block("title", one_line(diagnosis.summary)), *facts(known)]


def _reasoning(diagnosis: Diagnosis) -> list[Block]:
    return [
        Block("code" if one.style == "quote" else "item", one.text, one.label.strip())
        for one in paragraphs.reasoning(diagnosis)
    ]


def _gaps(session: Session) -> list[Block]:
    found = [f"Cannot read {reader.source.name}: {reader.problem}." for reader in session.readers if reader.problem]
    if session.hosts and (recording := session.source.recording):
        found.append(f"Of the job's hosts, the hardware, limits and charts here are those of {recording.started.host}.")
    return [Block("item", text) for text in found[:5]]


def _fix(number: int, fix: Fix) -> list[Block]:
    parts = (
        ("subheading", f"{number}. {paragraphs.fix(fix)[0].text}"),
        ("code", fix.command),
        ("diff", "\n".join(fix.diff)),
        ("text", fix.detail),
        ("code", "\n".join(fix.table)),
    )
    return [Block(kind, text) for kind, text in parts if text]


def _command(job: JobConfig) -> list[Block]:
    found = [Block("code", shell_line(job.typed))] if job.typed else []
    if job.command and job.command.argv and job.command.argv != job.typed:
        source = "It launched:" if job.typed else "Rebuilt from the log:" if job.typed is None else "As it was found:"
        found += [Block("aside", source), Block("code", job.command.line())]
    return found + ([Block("text", summary)] if (summary := summary_of(job)) else [])


def _config(job: JobConfig, session: Session) -> list[Block]:
    """What the job had comes before a file of that name, which may have changed."""
    recording, config = session.source.recording, job.config
    name = "/" + config.name.rpartition("../")[2].removeprefix("./").lstrip("/") if config else None
    if config and recording and name and any(path.endswith(name) for path in recording.copies):
        source = f"{config.name}, as recorded at the start."
    elif config and config.name != job.config_path:
        source = "As given in the job's arguments."
    elif job.printed:
        config, source = job.printed, "As printed in the log."
    elif config and (not recording or is_local(recording)):
        source = f"{config.name}, as found when this report was written. The job may have had another."
    else:
        return []
    return [Block("aside", source), Block("json", as_text(config))] if config else []
