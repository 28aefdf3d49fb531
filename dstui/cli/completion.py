"""`dstui completion`: scripts made from the parsers, so that they cannot drift."""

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


def completion_command(shell: str) -> int:
    options = options_by_command()
    commands = " ".join(filter(None, options))
    if shell == "fish":
        lines = [f"complete -c dstui -n __fish_use_subcommand -a '{commands}'"]
        for name, flags in options.items():
            when = f"__fish_seen_subcommand_from {name}" if name else f"not __fish_seen_subcommand_from {commands}"
            lines += [
                f"complete -c dstui -n '{when}' -l {flag[2:]}" + f" -x -a '{_VALUES.get(flag)}'" * (flag in _VALUES)
                for flag in flags
            ]
        script = "\n".join(lines)
    else:
        cases = {f"{flag}:*": values for flag, values in _VALUES.items()}
        cases |= {f"*:-*:{name or '*'}": " ".join(options[name]) for name in sorted(options, reverse=True)}
        script = _BASH % "\n".join(
            f"        {case}) choices='{words}' ;;" for case, words in (cases | {"*dstui:*": commands}).items()
        )
        script = "autoload -U +X compinit bashcompinit && compinit && bashcompinit\n" * (shell == "zsh") + script
    write_line(STDOUT, script)
    return 0
