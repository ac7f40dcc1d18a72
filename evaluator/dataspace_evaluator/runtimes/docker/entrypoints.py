"""Giving a script the environment that its image's `ENTRYPOINT` sets up.

Some entrypoints are wrappers, which activate an environment and then run their arguments, as
micromamba's does. Others are tools, and must not be run. A wrapper is only asked to print its
variables, and does not start the script, so it can neither skip the script nor change its
directory.
"""

import posixpath
import re
import shlex
from collections.abc import Sequence

_RUNS_ITS_ARGUMENTS = '(^|[;&\n])[ \t]*(exec +)?"?[$][{]?@[}]?"?[ \t]*($|[;#\n])'
"""Matches the command `exec "$@"`, both in Python and in bash."""
_MANAGERS = ("conda", "mamba", "micromamba", "pixi")
_OPTIONS_WITH_VALUE = "-n --name -p --prefix -r --root-prefix -e --environment --manifest-path"

# Reading stops at the first NUL, so a compiled program has next to no text.
_FIND_WRAPPER = """_ds_seen=() _ds_wrapper=() _ds_pattern={pattern}
for _ds_word in {words}; do
    _ds_seen+=("$_ds_word") _ds_text=
    read -r -d '' -n 65536 _ds_text <"$(type -P -- "$_ds_word" || echo "$_ds_word")"
    [[ $_ds_text =~ $_ds_pattern ]] && _ds_wrapper=("${{_ds_seen[@]}}")
done 2>/dev/null
"""
# The variables come between two NULs, since a wrapper may print a banner or leave a daemon behind.
_IMPORT_VARIABLES = r"""if ((${#_ds_wrapper[@]})); then
    if { read -r -d '' _ds_text && read -r -d '' _ds_text; } < <(
        "${_ds_wrapper[@]}" /bin/bash -pc 'printf "\0%s\0" "$(export -p)"' 2>&1 </dev/null
    ); then
        eval "$_ds_text" 2>/dev/null
    else
        echo "the image's entrypoint failed, so the script runs without it: $_ds_text"
    fi
fi
"""


def activation(entrypoint: Sequence[str]) -> str:
    """Return bash commands that export what this entrypoint would, if it wraps a command."""
    if not entrypoint:
        return ""
    if wrapper := _known_wrapper(entrypoint):
        return f"_ds_wrapper=({shlex.join(wrapper)})\n{_IMPORT_VARIABLES}"
    pattern, words = shlex.quote(_RUNS_ITS_ARGUMENTS), shlex.join(entrypoint)
    return _FIND_WRAPPER.format(pattern=pattern, words=words) + _IMPORT_VARIABLES


def _known_wrapper(words: Sequence[str]) -> Sequence[str]:
    """Return the words that wrap a command, if that shows without reading the image's files."""
    for index, word in enumerate(words[:-1]):
        if index and words[index - 1].endswith("c") and re.search(_RUNS_ITS_ARGUMENTS, word):
            return words[: index + 2]  # After `sh -c TEXT`, the next word is `$0`.
        if posixpath.basename(word) in _MANAGERS and words[index + 1] == "run":
            end = index + 2
            while end < len(words) and words[end].startswith("-"):
                end += 2 if words[end] in _OPTIONS_WITH_VALUE.split() else 1
            return words[:end]
    return ()
