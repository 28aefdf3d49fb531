"""Host memory ran out, or a SIGKILL that the OOM counters show to be somebody else's."""

import re

from dstui.common import words
from dstui.diagnose.case import Case
from dstui.fixes.host_memory import KERNEL_LOG_CHECK, loading_size, more_memory, offload_size, use_less_memory
from dstui.logs import phases
from dstui.records.diagnosis import Alternative, EvidenceLine, Finding, Fix
from dstui.records.events import Usage

_SLOW_DEATH = 60  # seconds: a very large process takes long to give its memory back


def host_oom(case: Case) -> Finding:
    error, death, usage = case.fault.error, case.fault.death, case.reading("memory")
    killed = case.fault.signal == 9
    recording = case.state.recording
    # A counter that was first read after the death cannot have moved.
    was_missed = bool(recording and death and death.exit and recording.follows_a_gap(death.exit))
    counters = death.exit.oom_counters if killed and death and death.exit and not was_missed else ()
    proof, scopes = _kernel_proof(case) if killed else ([], set())
    proven = "kernel log" in scopes or "cgroup" in scopes
    if counters and not proven and not error and ("cgroup" in counters or not scopes):
        return _not_the_oom_killer(case, counters, others_were_killed=bool(scopes))
    confidence = "certain" if proven else error.signature.confidence if error and error.signature else "likely"
    if was_missed and not proven and not error:
        confidence = "possible"
    cgroup = case.placed.cgroup if case.placed and usage else None
    if usage:
        limit = "its cgroup's limit" if cgroup else "the machine's memory"
        proof.append(case.measured(f"Host memory last read {words.share(usage.peak, usage.total)}, {limit}."))
    if confidence == "certain":
        sized = f" ({words.size(usage.total)}{' limit' if cgroup else ''})" if usage else ""
        what = "was killed" if killed or (error and not error.exception) else "could not allocate more"
        summary = f"Host memory ran out{sized}: {case.who} {what}{case.when}."
    elif error and error.exception and not killed and "Killed" not in error.message:
        summary = f"Host memory seems to have run out for {case.who}{case.when}: {words.shortened(error.message, 120)}"
    else:
        subject = words.capitalised(case.who if killed or not error else f"a process of {case.who}")
        summary = f"{subject} died of SIGKILL{case.when}, which usually means that host memory ran out."
    environment = case.placed.environment if case.placed else None
    proof += _what_filled_it(case, usage)
    fixes = [more_memory(environment, usage.total if usage else None, cgroup, offload_size(case.job))]
    fixes += use_less_memory(case.job, case.phase, certain=confidence == "certain")
    alternatives: tuple[Alternative, ...] = ()
    if confidence != "certain":
        alternatives = (
            Alternative("terminated", "Somebody's `kill -9` leaves the same log."),
            Alternative("scheduler_kill", "So can a scheduler that enforces a limit."),
        )
        detail = "Run this on the job's host, outside any container. A line with the job's time confirms it."
        fixes.insert(1, Fix("Confirm it in the kernel log", detail, KERNEL_LOG_CHECK))
    return Finding("host_oom", confidence, summary, tuple(proof), alternatives, tuple(fixes))


def _what_filled_it(case: Case, usage: Usage | None) -> list[EvidenceLine]:
    job, phase, notes = case.job, case.phase, []
    if phase and phase != phases.TRAINING:
        notes.append(f"The log's last word before it was about {phase}.")
    if phase == phases.LOADING and (copies := loading_size(job)):
        notes.append(
            f"If each of {job.local_size} ranks loads the whole model in fp32, that is an estimated "
            f"{words.size(copies)}."
        )
    if offloaded := offload_size(job):
        notes.append(f"The offloaded states take an estimated {words.size(offloaded)}.")
    if usage and case.lead_up and (loads := case.lead_up[-1].loads) and (sample := case.lead_up[-1]).memory:
        resident, shm = sum(load.memory for load in loads), sample.shm.used if sample.shm else 0
        largest = max(loads, key=lambda load: load.memory)
        parts = [f"the ranks {words.size(resident)}"]
        if len(loads) > 1 and largest.memory > 1.5 * resident / len(loads):
            parts[0] += f" (rank {case.launch.rank_of_pid(largest.pid)} alone {words.size(largest.memory)})"
        parts += [f"/dev/shm {words.size(shm)}, which counts against the limit"] * (shm > usage.total // 10)
        if (rest := sample.memory.used - resident - shm) > usage.total // 10:
            parts.append(
                f"other processes {words.size(rest)}"
                + f", among them {job.workers} loader workers a rank" * bool(job.workers)
            )
        notes.append(f"In the last sample: {'; '.join(parts)}.")
    return list(map(EvidenceLine, notes))


def _kernel_proof(case: Case) -> tuple[list[EvidenceLine], set[str]]:
    """What the kernel says about the time of the death, and which of its sources say it."""
    recording, death = case.state.recording, case.fault.death
    if not recording or not death or not death.exit:
        return [], set()
    earliest, latest = death.exit.time - _SLOW_DEATH, death.exit.time + 1
    evidence, scopes = [], set()
    for line in recording.kernel_lines:
        if earliest <= line.time <= latest and re.search(rf"Kill(?:ed)? process {death.pid}\b", line.text):
            evidence.append(case.measured(f"The kernel log says: {words.shortened(line.text, 200)}", line.time))
            scopes.add("kernel log")
    kills = [kill for kill in recording.oom_kills if earliest <= kill.time <= latest]
    scopes |= {kill.scope for kill in kills}
    if kill := next((kill for kill in reversed(kills) if kill.scope == "cgroup"), kills[-1] if kills else None):
        owner = "the job's cgroup" if kill.scope == "cgroup" else "the machine"
        evidence.append(case.measured(f"The OOM-kill counter of {owner} rose by {kill.count}.", kill.time))
    return evidence, scopes


def _not_the_oom_killer(case: Case, counters: tuple[str, ...], others_were_killed: bool) -> Finding:
    usage = case.reading("memory")
    owner = "the job's cgroup" if "cgroup" in counters else "the machine"
    evidence = [case.measured(f"The OOM-kill counter of {owner} did not move.")]
    alternatives = [Alternative("scheduler_kill", "A scheduler that enforces a limit sends SIGKILL too.")]
    if others_were_killed:
        alternatives.append(Alternative("host_oom", "The OOM killer did end a process elsewhere on the machine."))
    elif usage and usage.peak_fraction > 0.85:
        share = words.share(usage.peak, usage.total)
        alternatives.append(Alternative("host_oom", f"At {share}, earlyoom or systemd-oomd may have acted first."))
    since = f" --since '{case.moment:%Y-%m-%d %H:%M}'" if case.moment else ""
    fix = Fix(
        "Find out who sent it",
        "The usual senders are a person's or a script's `kill -9`, `timeout -s KILL`, a scheduler, earlyoom and "
        "systemd-oomd. The last three write to the journal. If nobody meant it, start the job again.",
        f"journalctl{since} | grep -iE 'kill|oom' | head",
    )
    summary = f"{words.capitalised(case.who)} got SIGKILL{case.when}, and not from the kernel's OOM killer."
    confidence = "certain" if len(alternatives) == 1 else "likely"
    return Finding("terminated", confidence, summary, tuple(evidence), tuple(alternatives), (fix,))
