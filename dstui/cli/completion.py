"""`dstui completion` prints scripts that are made from the parsers, so that they cannot drift."""

from typing import Literal

from dstui.cli.arguments import options_by_command
from dstui.cli.output import STDOUT, write_line

_VALUES = {"--on-hang": "watch stop", "--theme": "dark light high-contrast colour-blind 16-colour"}
_BASH = """_dstui() {
    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD-1]} choices
    if [ "$before" = -- ]; then
        COMPREPLY=($(compgen -c -- "$word"))
        return
    fi
    case " ${COMP_WORDS[*]:0:$COMP_CWORD} " in *" -- "*) return ;; esac
    case "$before:$word:${COMP_WORDS[1]}" in
%s
    esac
    COMPREPLY=($(compgen -W "$choices" -- "$word"))
}
complete -o default -F _dstui dstui"""
_BASH_IN_ZSH = "autoload -U +X compinit bashcompinit && compinit && bashcompinit\n"


def completion_command(shell: Literal["bash", "zsh", "fish"]) -> int:
    options = options_by_command()
    commands = " ".join(name for name in options if name)
    if shell == "fish":
        script = _fish_script(options, commands)
    elif shell == "zsh":
        script = _BASH_IN_ZSH + _bash_script(options, commands)
    else:
        script = _bash_script(options, commands)
    write_line(STDOUT, script)
    return 0


def _fish_script(options: dict[str, list[str]], commands: str) -> str:
    lines = [f"complete -c dstui -n __fish_use_subcommand -a '{commands}'"]
    for name, flags in options.items():
        when = f"__fish_seen_subcommand_from {name}" if name else f"not __fish_seen_subcommand_from {commands}"
        for flag in flags:
            line = f"complete -c dstui -n '{when}' -l {flag[2:]}"
            if flag in _VALUES:
                line += f" -x -a '{_VALUES[flag]}'"
            lines.append(line)
    return "\n".join(lines)


def _bash_script(options: dict[str, list[str]], commands: str) -> str:
    cases = {f"{flag}:*": values for flag, values in _VALUES.items()}
    for name in sorted(options, reverse=True):  # the empty name matches any command, so it comes last
        cases[f"*:-*:{name or '*'}"] = " ".join(options[name])
    cases["*dstui:*"] = commands
    return _BASH % "\n".join(f"        {case}) choices='{words}' ;;" for case, words in cases.items())
