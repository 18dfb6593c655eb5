"""Splits a shell example into commands, without running any of them.

It knows the syntax that the docs use: variables, arrays, `$(…)`, pipes, `&&`, `&` and redirections.
"""

import re
import shlex
from typing import NamedTuple

# What every `$(…)` prints. The docs use one to make a random token.
SUBSTITUTED_OUTPUT = "0123456789abcdef0123456789abcdef"
_SEPARATORS = ("|", "&&", "&", ";")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*")


class Command(NamedTuple):
    words: list[str]
    environment: dict[str, str]
    """The variables that the example exports to this command."""
    piped_text: str | None = None
    """What an `echo` pipes into this command."""
    input_file: str | None = None


def split_commands(script, variables):
    """Return the commands of `script`. `variables` are those that the reader is assumed to have."""
    variables, exported, commands = dict(variables), {}, []

    def as_string(array):
        return f'{array[1]}="{" ".join(array[2].split())}"'

    def substitute_variable(match):
        return variables[match[1]]

    def substitute_command(match):
        commands.append(Command(shlex.split(match[1]), {}))
        return SUBSTITUTED_OUTPUT

    script = script.replace("\\\n", " ")
    # An array becomes a string, which is split again where it is used.
    script = re.sub(r"(\w+)=\((.*?)\)", as_string, script, flags=re.DOTALL)
    script = re.sub(r'"\$\{(\w+)\[@\]\}"', r"$\1", script)
    for line in script.splitlines():
        expanded = re.sub(r"\$\((.*?)\)", substitute_command, line)
        expanded = re.sub(r"\$\{?(\w+)\}?", substitute_variable, expanded)
        piped_text = None
        for words, separator in _split_line(expanded):
            if words[0] == "export":
                exported |= _assignments(words[1:])
                variables |= exported
                continue
            assigned = {}
            while words and _ASSIGNMENT.fullmatch(words[0]):
                assigned |= _assignments([words.pop(0)])
            if not words:
                variables |= assigned
            elif words[0] == "echo" and separator == "|":
                piped_text = " ".join(words[1:]) + "\n"
            else:
                input_file = _take_redirection(words, "<")
                _take_redirection(words, ">")
                commands.append(Command(words, exported | assigned, piped_text, input_file))
                piped_text = None
    return commands


def _split_line(line):
    """Yield the words of each command on a line, with the separator that follows it."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = []
    for word in (*lexer, ";"):
        if word in _SEPARATORS:
            if words:
                yield words, word
            words = []
        elif word not in ("<", ">") and re.fullmatch(r"[();<>|&]+", word):
            raise ValueError(f"The tests do not know the shell syntax {word!r} in {line!r}.")
        else:
            words.append(word)


def _assignments(words):
    return dict(word.split("=", 1) for word in words)


def _take_redirection(words, sign):
    """Remove a redirection from `words`, and return its file, or None if there is none."""
    if sign not in words:
        return None
    position = words.index(sign)
    del words[position]
    return words.pop(position)
