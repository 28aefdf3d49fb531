"""A client asks a daemon or another machine to run the job, which is then out of the recorder's sight."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, takewhile

from dstui.common.frozen import frozen
from dstui.common.patterns import lazy_pattern

_ENGINES = ("docker", "podman", "nerdctl")
_FOR_CONTAINERS = (*_ENGINES, "docker-compose", "podman-compose", "kubectl", "oc")
_CLIENTS = (*_FOR_CONTAINERS, "ssh", "pdsh", "srun", "sbatch", "ray")
_VERBS = ("run", "exec", "start", "compose")
_DAEMON_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "CONTAINER_CONNECTION")
_DAEMON_OPTION = lazy_pattern(r"(?:-[Hc]|--(?:host|url|context|connection)(?==|$))=?(?P<value>.*)")
_LOCAL_DAEMON = lazy_pattern(r"|default|rootless|(?:unix:|fd:|/).*")  # an address, or the name of a context
_IN_FRONT = lazy_pattern(r"sudo|doas|env|nohup|nice|setsid|stdbuf|time|timeout|sshpass|(?:ba|da|z)?sh|python[\d.]*")
_DETACH = lazy_pattern(r"--detach(?:=true)?|-[itPq]*d[a-zA-Z]*")
# Every other option of `docker run` and `podman run` takes a value.
_SWITCH = lazy_pattern(
    r"-[ditPq]+|--(?:detach|interactive|tty|rm|rmi|init|privileged|publish-all|quiet|read-only|read-only-tmpfs|replace"
    r"|no-healthcheck|no-hosts|oom-kill-disable|sig-proxy|disable-content-trust|env-host|http-proxy|use-api-socket)"
)


@frozen
class Client:
    argv: tuple[str, ...]
    start: int  # where its name stands, after `sudo` and the like
    other_daemon: bool = False  # its variables name one

    @property
    def name(self) -> str:
        return posixpath.basename(self.argv[self.start])

    @property
    def runs_it_here(self) -> bool:
        """An engine's container usually has this machine's kernel and GPUs."""
        assigned = dict(word.partition("=")[::2] for word in self.argv[: self.start])
        if self.name not in _ENGINES or self.other_daemon or _names_another_daemon(assigned):
            return False
        own = list(takewhile(lambda word: word not in _VERBS, self.argv[self.start + 1 :]))
        options = ((_DAEMON_OPTION.fullmatch(word), following) for word, following in pairwise([*own, ""]))
        daemons = [found["value"] or following for found, following in options if found]
        return {"--remote", "-r"}.isdisjoint(own) and all(map(_LOCAL_DAEMON.fullmatch, daemons))

    @property
    def stops_with_sigkill(self) -> bool:
        """A container's first process ignores SIGTERM unless it handles that, so an ordinary stop ends in SIGKILL."""
        return self.name in _FOR_CONTAINERS

    @property
    def job_outlives_it(self) -> bool:
        """Slurm ends a step whose srun has gone."""
        return self.name != "srun"

    @property
    def only_hands_over(self) -> bool:
        """It exits as soon as the job is accepted, so its status 0 says nothing about the job."""
        words = self.argv[self.start + 1 :]
        if self.name == "sbatch":
            return {"--wait", "-W"}.isdisjoint(words)
        if self.name == "ray":
            return "--no-wait" in words
        if self.name in ("kubectl", "oc"):
            return not {"apply", "create"}.isdisjoint(takewhile(lambda word: word != "--", words))
        if self.makes_a_container:
            words = tuple(self.argv[places[0]] for _, _, places in self._options())
        elif self.name not in _FOR_CONTAINERS or "up" not in words:
            return False
        return any(map(_DETACH.fullmatch, words))

    @property
    def makes_a_container(self) -> bool:
        return self._options_start is not None

    def option(self, *names: str) -> str | None:
        """It returns the value of an option of `run`, of which the last counts."""
        values = [value for name, value, _ in self._options() if name in names]
        return values[-1] if values else None

    def with_option(self, names: Sequence[str], value: str) -> "Client":
        """The option goes under its first name, where it stood or else right after `run`."""
        assert self._options_start is not None
        old = [place for name, _, places in self._options() if name in names for place in places]
        place = old[0] if old else self._options_start
        rest = (word for index, word in enumerate(self.argv) if index >= place and index not in old)
        return Client((*self.argv[:place], f"{names[0]}={value}", *rest), self.start, self.other_daemon)

    @property
    def _options_start(self) -> int | None:
        words = self.argv[self.start + 1 :]
        verb = next((word for word in words if word in _VERBS), None)
        return self.start + words.index("run") + 2 if self.name in _ENGINES and verb == "run" else None

    def _options(self) -> Iterator[tuple[str, str, range]]:
        """It yields each option before the image, with its value and the places of its words."""
        index = self._options_start or len(self.argv)
        while index < len(self.argv) and (word := self.argv[index]).startswith("-") and word != "--":
            name, value = word.partition("=")[::2] if word.startswith("--") else (word[:2], word[2:].lstrip("="))
            length = 1 if value or "=" in word or _SWITCH.fullmatch(word) else 2
            if re.fullmatch(r"-[ditPq]+[a-zA-Z]", word) and not _SWITCH.fullmatch(word):  # as in -itv A:B
                name, length = f"-{word[-1]}", 2
            if length == 2:
                value = "".join(self.argv[index + 1 : index + 2])
            yield name, value, range(index, index + length)
            index += length


def asks_another_daemon(argv: Sequence[str], variables: Mapping[str, str]) -> bool:
    """Only this is recorded, since a daemon's address can hold a user's name or a secret."""
    return _names_another_daemon(variables) and client_in(argv) is not None


def _names_another_daemon(variables: Mapping[str, str]) -> bool:
    return not all(_LOCAL_DAEMON.fullmatch(variables.get(name, "")) for name in _DAEMON_VARIABLES)


def client_in(argv: Sequence[str], other_daemon: bool = False) -> Client | None:
    for index, word in enumerate(argv):
        is_a_value = index > 0 and ("=" in word or argv[index - 1] == "-c")  # it may end in a path such as /tmp/ray
        name = "" if is_a_value else posixpath.basename(word)
        if name in _CLIENTS:
            return Client(tuple(argv), index, other_daemon)
        is_an_argument = index > 0 and (word.startswith("-") or "=" in word or word[:1].isdigit())
        if not _IN_FRONT.fullmatch(name) and not is_an_argument:
            return None
    return None
