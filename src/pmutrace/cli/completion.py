"""``pmutrace completion``: complete commands, options, events and contexts in a shell."""

from __future__ import annotations

import argparse
from collections.abc import Iterable

from pmutrace.cli import COMMANDS, load
from pmutrace.cli.arguments import Parser
from pmutrace.errors import Error

# Each script passes the line up to the cursor, and falls back to file names.
_SCRIPTS = {
    "bash": r"""_pmutrace() {
    local line=${COMP_LINE:0:COMP_POINT}
    local word=${line##*[[:space:]]}
    # Readline replaces only what follows the last ':' or '='.
    local kept=$(( ${#word} - ${#2} ))
    COMPREPLY=()
    while IFS= read -r word; do
        COMPREPLY+=("${word:kept}")
    done < <("$1" completion --line="$line" 2>/dev/null)
}
complete -o default -F _pmutrace pmutrace""",
    "zsh": r"""#compdef pmutrace
_pmutrace() {
    local -a found
    found=(${(f)"$($words[1] completion --line="${(j: :)words[1,CURRENT]}" 2>/dev/null)"})
    if (( $#found )); then compadd -- $found; else _files; fi
}
compdef _pmutrace pmutrace""",
}


def parser() -> Parser:
    parser = Parser("completion", "source <(pmutrace completion bash)    # in ~/.bashrc")
    parser.add_argument("shell", nargs="?", choices=_SCRIPTS)
    parser.add_argument("--line", help=argparse.SUPPRESS)
    return parser


def run(args: argparse.Namespace) -> int:
    if args.line is not None:
        *before, word = f"{args.line}\0".split()
        word = word.removesuffix("\0")
        for candidate in sorted({c for c in _candidates(before[1:], word) if c.startswith(word)}):
            print(candidate)
    elif args.shell:
        print(_SCRIPTS[args.shell])
    else:
        raise Error("name a shell: bash or zsh")
    return 0


def _candidates(before: list[str], word: str) -> Iterable[str]:
    if not before:
        return COMMANDS
    command, last = before[0], before[-1]
    if command not in COMMANDS or "--" in before:
        return ()
    actions = [a for a in load(command).parser()._actions if a.help != argparse.SUPPRESS]
    if word.startswith("-"):
        return [option for action in actions for option in action.option_strings]
    option = next((a for a in actions if last in a.option_strings and a.nargs != 0), None)
    action = option or next((a for a in actions if not a.option_strings), None)
    if action is None:
        return ()
    if action.choices:
        return map(str, action.choices)
    if "--type" in action.option_strings and command in ("record", "add-context"):
        return _contexts(word)
    if action.dest == "session" or (command == "set-session" and not option):
        from pmutrace.session import state

        return state.names()
    names_events = command in ("explain", "list") or (command == "enable-event" and "-k" in before)
    if "--event" in action.option_strings or (names_events and not option):
        return _events(word[: max(map(word.rfind, ",{")) + 1])
    return ()


def _contexts(word: str) -> Iterable[str]:
    from pmutrace.control.contexts import TASK_CONTEXTS

    for prefix in ("perf:cpu:", "perf:thread:"):
        if word.startswith(prefix):
            return _events(prefix)
    from pmutrace.events.catalog import generic_names

    counters = [f"perf:{scope}:{name}" for scope in ("cpu", "thread") for name in generic_names()]
    return [*TASK_CONTEXTS, *counters]


def _events(prefix: str) -> Iterable[str]:
    from pmutrace.events import catalog

    return [prefix + name for name in catalog.names()]
