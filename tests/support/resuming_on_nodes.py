"""Start tests/jobs/saving.py on two hosts, with a dstui on each or through a hostfile."""

from dstui.rundir.event_file import read_watch
from dstui.rundir.run_directory import Attempt
from tests.support.cluster import SSH_PORT
from tests.support.resuming import KILL, TELL, saving_job

LOSE_PEER = "raise RuntimeError('Connection closed by peer [10.77.0.2]:4711 in gloo/transport/tcp/pair.cc')"


def attempt(lab, host, number):
    return Attempt(lab.run_dir / "hosts" / f"node-{host}" / str(number))


def refusals(lab, number=1):
    return [read_watch(attempt(lab, host, number).watch).declined.why for host in range(2)]


def both_fail(lab, step):
    """Rank 1 is killed when rank 0 has come that far, and rank 0 loses it."""
    lab.write(
        f"each-{step}",
        f"""
if not Path('lost-{step}').exists():
    if is_first_rank: Path('there-{step}').touch()
    while not Path('{{}}-{step}'.format('lost' if is_first_rank else 'there')).exists(): time.sleep(0.02)
    time.sleep(0.5)
    if is_first_rank: {LOSE_PEER}
    Path('lost-{step}').touch(); {KILL}
""",
    )


def start(cluster, *arguments, options=lambda host: ["--resume", "2"], ranks=(0, 1), address="a"):
    viewers = []
    for host, rank in enumerate(ranks):
        placed = ["env", f"NODE_RANK={rank}", "NNODES=2", f"MASTER_ADDR={address}"]
        command = [*placed, *saving_job(cluster.lab, *arguments, ranks=1)]
        viewers.append(cluster.start(host, "--run-dir", "run", "--notify", TELL, *options(host), "--", *command))
    return viewers


def statuses(viewers):
    found = [viewer.wait(200) for viewer in viewers]
    print(*(viewer.output.read_text()[-2500:] for viewer in viewers))
    return found


def start_by_hostfile(cluster, *options, arguments=()):
    lab = cluster.lab
    lab.write("hostfile", "node-0 slots=1\nnode-1 slots=1\n")
    cluster.start_sshd()
    deepspeed = ["deepspeed", "--hostfile", "hostfile", "--ssh_port", SSH_PORT, "--master_addr", "10.77.0.1"]
    command = [*deepspeed, "--no_local_rank", *saving_job(lab, "--seconds", "0.1", *arguments)[1:]]
    return cluster.start(0, "--run-dir", "run", "--resume", "2", *options, "--", *command)
