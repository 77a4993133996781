#!/usr/bin/env bash
# Accept a new cluster: the whole matrix, then a hunt, then one page for the vendor.
# usage: accept_cluster.sh INVENTORY FOLDER
set -uo pipefail
inventory=${1:?the inventory} folder=${2:?a new folder}

# Exit code 1 or 3 is a result, and belongs in the report. 2 is a mistake in the input.
busbw run "$inventory" --suite acceptance --out "$folder/sweep" >/dev/null
(($? != 2)) || exit 2
busbw hunt "$inventory" --out "$folder/hunt" >/dev/null
(($? != 2)) || exit 2

busbw report "$folder/sweep" "$folder/hunt" --out "$folder/report" --junit "$folder/report/junit.xml"
