"""This fix raises the limit on open files."""

from dstui.fixes.change import with_limit
from dstui.job.config import JobConfig
from dstui.records.diagnosis import Fix

_PLENTY = 1 << 20  # some programs walk through every possible descriptor, so no more than this


def more_open_files(job: JobConfig, soft: int | None = None, hard: int | None = None) -> Fix:
    title = "Raise the limit on open files"
    detail = "If the count keeps growing, something opens files or keeps workers' tensors and never lets go."
    if soft is None or hard is None:
        return with_limit(Fix(title, detail), job, "-Sn", None, '"$(ulimit -Hn)"')
    if soft < (highest := min(hard, _PLENTY)):
        return with_limit(
            Fix(f"{title} from {soft} to {highest}", detail, unattended=True), job, "-Sn", soft, str(highest)
        )
    wanted = max(4 * hard, 1 << 16)
    detail = (
        f"The job already has the hard limit of {hard}, which only root can raise: in a container with "
        f"`--ulimit nofile={wanted}`, otherwise as here and with a new login. {detail}"
    )
    command = f'echo "$USER - nofile {wanted}" | sudo tee /etc/security/limits.d/nofile.conf'
    return Fix("Raise the hard limit on open files", detail, command, diff=(f"- nofile {hard}", f"+ nofile {wanted}"))
