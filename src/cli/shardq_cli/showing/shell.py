"""Commands for people to paste into a shell."""

import shlex
from collections.abc import Sequence

from shardq._cli.terminal import inert


def shell_word(text: str) -> str:
    """On one line. A shell turns the escapes in `$'…'` back into the bytes that they stand for."""
    if inert(text) == text:
        return shlex.quote(text)
    spelt = (
        each if inert(each) == each and each not in "'\\" else _as_escapes(each) for each in text
    )
    return f"$'{''.join(spelt)}'"


def command_line(command: str, names: Sequence[str], **options: str) -> str:
    """Empty options are left out. No name can pass for an option."""
    flags: list[str] = []
    for name, value in options.items():
        flags += [f"--{name.replace('_', '-')}", value] if value else []
    has_dash = any(name.startswith("-") for name in names)
    words = [*flags, "--", *names] if has_dash else [*names, *flags]
    return " ".join(["shardq", command, *map(shell_word, words)])


def _as_escapes(character: str) -> str:
    return "".join(f"\\{byte:03o}" for byte in character.encode())
