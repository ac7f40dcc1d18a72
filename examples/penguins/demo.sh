#!/usr/bin/env bash
# Publishes a table and a summary of it, and fetches the summary, in a store that is thrown away.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp "$(dirname "$0")"/{penguins.csv,summary.rf} "$scratch"
cd "$scratch"
export DATASPACE_HOME=$scratch/store

say() { printf '\n# %s\n' "$1"; }
show() {
    printf '$ %s\n' "$1"
    eval "$1" 2>&1
}

say "Publish a table, and a program that summarises it."
show "dataspace publish penguins/raw penguins.csv -m 'Palmer penguins, 2007-2009 (CC0)'"
show "dataspace publish penguins/summary summary.rf"
show "dataspace ls"
show "dataspace doc penguins/summary"

say "Fetch the summary by name. The first time, it is computed."
show "dataspace get penguins/summary:BySpecies -island Biscoe -o -"

say "The second time, nothing runs."
show "dataspace get penguins/summary:BySpecies -island Biscoe -o biscoe.csv"

say "Fetch it from Python."
show "python -c 'import dataspace; print(dataspace.get(\"penguins/summary\").read_text(), end=\"\")'"

say "An update that would break its readers is refused."
show "sed s/BySpecies/PerSpecies/ summary.rf > renamed.rf"
if show "dataspace publish penguins/summary renamed.rf"; then
    echo "The update should have been refused." >&2
    exit 1
fi
show "dataspace ls penguins/summary"
