#!/usr/bin/env bash
# From cron: measure, publish metrics, and compare with a baseline. Exits 1 on a fault or a regression.
# usage: nightly.sh INVENTORY FOLDER
# The first run that passes becomes FOLDER/baseline. It stays, so that a slow drift adds up and shows.
set -uo pipefail
inventory=${1:?the inventory} folder=${2:?the folder that keeps the runs}
tonight=$folder/$(date +%Y%m%d-%H%M%S)-$$

busbw run "$inventory" --out "$tonight" >/dev/null
(($? != 2)) || exit 2
busbw report "$tonight" --prometheus "$folder/busbw.prom"
status=$?

if [[ -e $folder/baseline ]]; then
    busbw compare "$folder/baseline" "$tonight" || exit
elif ((status == 0)); then
    ln -s "$(basename "$tonight")" "$folder/baseline"
fi
exit "$status"
