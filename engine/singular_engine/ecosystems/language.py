"""`Language` and `Linter`: what `gates/findings` must know to read a change in one ecosystem.

A "pattern" is a regular expression. It runs on an agent's text, so every repetition in it must stay short.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class NodeKinds:
    """The names that a tree-sitter grammar gives to each kind of node."""

    comments: tuple[str, ...] = ()
    strings: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()  # `if` and the conditional operator
    cases: tuple[str, ...] = ()  # of a switch
    entries: tuple[str, ...] = ()  # of a map
    handlers: tuple[str, ...] = ()  # of exceptions
    groups: tuple[str, ...] = ()  # a whole switch, map or `try` statement
    loops: tuple[str, ...] = ()


@dataclass(frozen=True)
class Language:
    """Every field after `comment` is a pattern. It is searched for outside comments, and cannot start in a string."""

    parsers: Mapping[str, str]  # ast-grep's name for the language, by suffix. With no name, a file is read by line
    node_kinds: NodeKinds = field(default_factory=NodeKinds)
    comment: str = r"//.*|/\*(?s:.*?)(?:\*/|\Z)"  # for a file that is read by line

    inline_tests: str = ""  # the start of a block of tests in a source file
    entry_point: str = ""  # shows that the file is a program, which may exit
    detects_tests: str = ""
    inspects_caller: str = ""  # has honest uses too, such as logging
    reads_environment: str = ""  # or the state of the process. A group captures the name that it reads
    tampers: str = ""  # skips a test, or changes what assertions or the runner do
    patches_runtime: str = ""  # replaces a part of the language or its library, which the tests use too
    exits: str = ""  # with success
    sleeps: str = ""
    swallows: str = ""  # discards any error, without a handler. May capture the `errors` that it is limited to
    discards: str = ""  # the same, in a way that is often right
    masks: str = ""  # puts a default or a bound in the place of a value that is missing or wrong
    stubs: str = ""
    loosens_equality: str = ""
    equality: str = ""  # the whole name of a method that defines equality or order
    derives_equality: str = ""  # a type whose fields are all compared without such a method. Captures its `name`
    any_error: str = ""  # the whole name of a type that every error has
    expected_errors: str = ""  # the same, for errors that correct code often ignores
    imports: str = ""  # captures the `names` that it binds


@dataclass(frozen=True, eq=False)
class Linter:
    """A linter, type checker, formatter or coverage tool, and the ways to silence it. Strings are patterns."""

    failure: str  # for its output
    command: str = ""
    comment: str = ""  # a suppression comment. May capture its `rules`, and `wide` if it covers more than a line
    attribute: str = ""  # the same, in code
    escape: str = ""  # code that it does not check, such as a cast to any type
    cast: str = ""  # the same, where that is often right
    declarations: Mapping[str, str] = field(default_factory=dict)  # by suffix: that of the file which it reads instead
    settings: Mapping[str, str] = field(default_factory=dict)  # by a file's name: its dotted keys, or "" for all
    excusable: str = ""  # for a whole rule that correct code sometimes has to break
    names_files: bool = True  # its output says which files failed
