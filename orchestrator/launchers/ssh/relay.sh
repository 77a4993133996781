# shellcheck shell=bash disable=SC2154
# Runs any number of commands on the head node through one SSH session. sshd allows ten sessions on a
# connection, and a second connection may want a second factor. The caller sets $silence_s.
#
# In:  "VERB JOB LENGTH", then that many characters, escaped for printf %b.
# Out: "JOB out BASE64", "JOB eof" and "JOB exit CODE". Each message is acknowledged on standard error.

# A pipe keeps a short line whole, however many write to it.
copy_output() {
  local chunk line
  while chunk=$(dd bs=64k count=1 2>/dev/null | base64 -w960) && [[ $chunk ]]; do
    for line in $chunk; do echo "$1 out $line"; done
    ((${#chunk} > 4000)) || sleep 0.02 # or a trickle would keep a core busy
  done
  echo "$1 eof"
}

# Its input must close when the relay's end does, so no other job may hold that open.
run_job() {
  local closing output child='' code=''
  printf -v closing ' %s>&-' "${inputs[@]}" "${turns[@]}" 2 # never an empty list, which would close the output
  eval "exec $closing 2>/dev/null"
  exec {output}> >(copy_output "$1")
  trap : USR2
  set -m
  eval "exec $2" <&0 >&"$output" 2>&1 {output}>&- &
  child=$!
  trap 'kill -TERM $child; wait $child; code=$?' USR2
  trap 'kill -TERM $child; wait $child; kill -KILL -$child; exit' USR1 # the relay has ended, so this is no result
  exec {output}>&- </dev/null
  wait $child
  echo "$1 exit ${code:-$?}"
  kill -KILL -$child
}

# In the background, after the job's earlier input, so that a job that does not read holds up no other.
feed() {
  local before=${turns[$1]} after
  exec {after}< <(exec 2>/dev/null; read -r -u "$before"; printf %b "$2" >&"${inputs[$1]}")
  exec {before}<&-
  turns[$1]=$after
}

start() {
  local input turn
  exec {input}> >(run_job "$1" "$2")
  jobs[$1]=$!
  exec {turn}</dev/null
  inputs[$1]=$input turns[$1]=$turn
}

forget() {
  local input=${inputs[$1]} turn=${turns[$1]}
  exec {input}>&- {turn}<&-
  unset "inputs[$1]" "turns[$1]" "jobs[$1]"
}

inputs=() turns=() jobs=()
trap 'kill -USR1 "${jobs[@]}" 2>/dev/null' EXIT
trap '' USR2 # a job that is ended before it has set its trap ends with its input
ulimit -Sn 65536 2>/dev/null || ulimit -Sn hard
exec > >(exec cat)
echo # after whatever the start-up files printed
while printf '\6' >&2 && read -r -t "$silence_s" verb job length; do
  text=''
  ((length == 0)) || read -r -t "$silence_s" -N "$length" text || break
  case $verb in
    start) printf -v text %b "$text" && start "$job" "$text" ;;
    feed) feed "$job" "$text" ;;
    end) kill -USR2 "${jobs[job]}" 2>/dev/null ;;&
    end | forget) forget "$job" ;;
  esac
done
