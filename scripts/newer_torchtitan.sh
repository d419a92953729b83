#!/bin/sh
# Builds an environment with a newer torchtitan, and without titancheck. See docs/versions.md.
set -eu

refuse() {
    echo "error: $1" >&2
    exit 4
}

[ $# -eq 2 ] || refuse "name a version and the folder to build in: sh $0 0.3.0|0.4.0 DIR"
pins=$(dirname -- "$0")/torchtitan-$1.txt
[ -f "$pins" ] || refuse "there are no pins for torchtitan $1. Name 0.3.0 or 0.4.0."
folder=$2
mark=$folder/made-by-titancheck
if [ ! -e "$mark" ] && [ -n "$(ls -A -- "$folder" 2>/dev/null)" ]; then
    refuse "$folder is in use. Name a new or empty folder."
fi
mkdir -p -- "$folder"
touch -- "$mark"
"${PYTHON:-python3}" -I -m venv -- "$folder" || refuse "could not make $folder; the reason is above."
"$folder/bin/python" -I -m pip install -qq --disable-pip-version-check --no-compile \
    --constraint "$pins" torch torchtitan transformers ||
    refuse "pip could not install into $folder; its reason is above."
# Compiles just the files that a run imports, and proves that they do import.
"$folder/bin/python" -I -c "import torchtitan.train"
echo "Ready. Pass --python $folder/bin/python"
