"""This module decides what a report says, in order, with the secrets removed."""

from collections.abc import Sequence

from dstui import __version__
from dstui.common.text import one_line
from dstui.job.command import quoted, shell_line
from dstui.job.config import JobConfig
from dstui.job.summary import summary_of
from dstui.records.diagnosis import Diagnosis, Fix
from dstui.records.recording import Recording
from dstui.report import machine, paragraphs
from dstui.report.blocks import Block, BlockKind, facts, section
from dstui.report.excerpts import excerpt_blocks, excerpts_of
from dstui.report.log_text import log_texts
from dstui.report.profile import table
from dstui.report.session_secrets import as_text, redactor_for
from dstui.report.versions import versions_of
from dstui.rundir.liveness import is_local
from dstui.rundir.profiles import last_profile
from dstui.session.session import Session
from dstui.views.progress import progress_of, tokens_label


def content_of(session: Session, curves: Sequence[Block], names: Sequence[str] = ()) -> tuple[list[Block], list[str]]:
    """It returns the blocks, with those of the curves among them, and the names of the series without secrets."""
    verdict = session.verdict()
    recording = session.source.recording
    job = session.job()
    measured = recording if recording and machine.measured_the_job(recording, verdict) else None
    excerpts = excerpts_of(session)
    texts = log_texts(session)
    texts += ["\n".join(excerpt.lines.values()) for excerpt in excerpts]
    process = machine.local_process(measured, verdict) if measured else None
    before = [
        *_headline(session.diagnose()),
        *section("Evidence", _reasoning(session.diagnose()) + _gaps(session)),
        *section("Fixes", _fixes(session.diagnose().fixes)),
        *section("Last profile", _profile(session)),
        *section("Curves", list(curves)),
    ]
    after = section("Versions", facts({"dstui": __version__} | versions_of(texts, process)))
    if measured:
        after += section("Hardware", facts(machine.hardware(measured, verdict)))
        after += section("Limits", facts(machine.limits(measured, verdict)))
    rates = machine.rates(measured) if measured else {}
    after += section("Rates", facts({"Tokens, at the last step": tokens_label(progress_of(session))} | rates))
    after += section("Command", _command(job))
    after += section("Environment", _environment(measured))
    after += section("DeepSpeed config", _config(job, recording))
    redact = redactor_for(session, texts, [*names, *(block.text for block in (*before, *after))]).redact
    log = section("Log", excerpt_blocks(excerpts, redact))
    return [block.changed(redact) for block in (*before, *log, *after)], list(map(redact, names))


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
        Block("code" if one.style in ("quote", "command") else "item", one.text, one.label.strip())
        for one in paragraphs.reasoning(diagnosis)
    ]


def _gaps(session: Session) -> list[Block]:
    found = [f"Cannot read {reader.source.name}: {reader.problem}." for reader in session.readers if reader.problem]
    if session.hosts and (recording := session.source.recording):
        found.append(f"Of the job's hosts, the hardware, limits and charts here are those of {recording.started.host}.")
    return [Block("item", text) for text in found[:5]]


def _profile(session: Session) -> list[Block]:
    profile, recording = last_profile(session.attempts), session.recording
    if not profile or not recording:
        return []
    blocks = [
        Block("text", one_line(profile.summary)),
        Block("aside", f"Taken at {recording.moment(profile.time):%Y-%m-%d %H:%M:%S}."),
        *_reasoning(Diagnosis("running", profile.summary, evidence=profile.evidence, notes=profile.notes)),
    ]
    if shares := table(profile):
        *rows, legend = (row.text for row in shares)
        blocks += [Block("code", "\n".join(rows)), Block("aside", legend)]
    return blocks + _fixes(profile.fixes)


def _fixes(fixes: Sequence[Fix]) -> list[Block]:
    blocks = []
    for number, fix in enumerate(fixes, 1):
        blocks += _fix(number, fix)
    return blocks


def _fix(number: int, fix: Fix) -> list[Block]:
    parts: list[tuple[BlockKind, str | None]] = [
        ("subheading", f"{number}. {paragraphs.fix_title(fix)}"),
        ("code", fix.command),
        ("diff", "\n".join(fix.diff)),
        ("text", fix.detail),
        ("code", "\n".join(fix.table)),
    ]
    return [Block(kind, text) for kind, text in parts if text]


def _command(job: JobConfig) -> list[Block]:
    blocks = []
    if job.typed:
        blocks.append(Block("code", shell_line(job.typed)))
    if job.command and job.command.argv and job.command.argv != job.typed:
        blocks += [Block("aside", _command_origin(job)), Block("code", job.command.line())]
    if summary := summary_of(job):
        blocks.append(Block("text", summary))
    return blocks


def _command_origin(job: JobConfig) -> str:
    if job.typed:
        return "It launched:"
    if job.typed is None:
        return "Rebuilt from the log:"
    return "As it was found:"


def _environment(recording: Recording | None) -> list[Block]:
    if not recording or not recording.context.variables:
        return []
    lines = [f"{name}={quoted(value)}" for name, value in sorted(recording.context.variables.items())]
    return [Block("code", "\n".join(lines))]


def _config(job: JobConfig, recording: Recording | None) -> list[Block]:
    """What the job had comes before a file of that name, which may have changed."""
    config = job.config
    if config and recording and _was_copied(config.name, recording):
        origin = f"{config.name}, as recorded at the start."
    elif config and config.name != job.config_path:
        origin = "As given in the job's arguments."
    elif job.printed:
        config = job.printed
        origin = "As printed in the log."
    elif config and (not recording or is_local(recording)):
        origin = f"{config.name}, as found when this report was written. The job may have had another."
    else:
        return []
    return [Block("aside", origin), Block("json", as_text(config))]


def _was_copied(name: str, recording: Recording) -> bool:
    """The name may be relative, so only the ends of the paths are compared."""
    ending = "/" + name.rpartition("../")[2].removeprefix("./").lstrip("/")
    return any(path.endswith(ending) for path in recording.copies)
