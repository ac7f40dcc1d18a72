#!/usr/bin/env bash
# Publishes a table and a summary of it, and fetches the summary, in a store of its own.
set -euo pipefail

root=$(realpath "$(dirname "$0")/../..")
export DATASPACE_HOME=$root/.demo
unset DATASPACE_URL DATASPACE_DATABASE DATASPACE_FROZEN
rm -rf "$DATASPACE_HOME"
program=$(realpath --no-symlinks "$(command -v dataspace)")

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp "$(dirname "$0")"/{penguins.csv,summary.rf} "$scratch"
cd "$scratch"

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
show "python -c 'import dataspace; print(dataspace.get(\"penguins/summary\").to_arrow().to_pylist())'"

say "An update that renames a column would break its readers, and is refused."
show "sed 1s/body_mass_g/weight/ penguins.csv > renamed.csv"
if show "dataspace publish penguins/raw renamed.csv"; then
    echo "The update should have been refused." >&2
    exit 1
fi
show "dataspace ls penguins/raw"

# So that the catalog's form can compute the summary of another island.
dataspace grant penguins host >/dev/null
say "To browse what was published, run this and open the link that it prints:"
printf 'DATASPACE_HOME=%q %q serve\n' "$DATASPACE_HOME" "$program"
