"""``pmutrace run``: run a native program with our library preloaded, so that sessions can record it."""

from __future__ import annotations

import argparse

from pmutrace.cli import warn
from pmutrace.cli.arguments import Parser
from pmutrace.errors import Error
from pmutrace.session import preload, programs
from pmutrace.system import launch


def parser() -> Parser:
    parser = Parser(
        "run",
        "pmutrace run ./server --port 8080",
        usage="%(prog)s [--] COMMAND",
        notes="Sessions may start before the program, or while it runs.",
    )
    parser.add_command()
    return parser


def run(args: argparse.Namespace) -> int:
    if not args.command:
        raise Error("nothing to run: give a command")
    environment = launch.given_environment()
    if obstacle := preload.obstacle(launch.find_program(args.command[0])):
        warn(obstacle.describe(args.command[0]))
    if not obstacle or obstacle.may_preload:
        environment |= preload.environment(environment)
    try:
        programs.prepare()
    except Error as error:
        warn(str(error))
    launch.replace_process(args.command, environment)
