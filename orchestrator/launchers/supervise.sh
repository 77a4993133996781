# shellcheck shell=bash disable=SC2154
# Runs beside mpirun, so that it can end the ranks even when busbw is gone.
# The launch's script sets $scratch, $ssh, $mark and $interactive, and lists any remote hosts in $scratch/hosts.

# Kills the processes of this machine that carry one launch's mark, which nobody else's can.
kill_marked() {
  grep -lsxzF "BUSBW_LAUNCH=$1" /proc/[0-9]*/environ | cut -d/ -f3 | xargs -r kill -KILL 2>/dev/null
  return 0
}

# Stands in for ssh under mpirun. sshd drops some connections when more than ten arrive together.
# It never becomes a shared master connection, because it may be killed with its launch.
patient_ssh() {
  local try code word said=${0%/*}/said.$$
  for try in 1 2 3 4 5 6 7 8; do
    : >"$said"
    ssh -E "$said" -o BatchMode=yes -o ControlMaster=no -o ConnectTimeout="${connect_s:-20}" "$@"
    code=$?
    ((code == 255)) || return $code
    grep -qs exchange_identification "$said" || break
    sleep "$((RANDOM % try / 3)).$((RANDOM % 10))"
  done
  for word; do [[ $word == -* ]] || break; done
  [[ ! -s $said ]] || echo "busbw: ssh $word: $(tail -n1 "$said" | tr -d '\r')" >&2
  return 255
}

use_patient_ssh() {
  printf '#!%s\n%s\npatient_ssh "$@"\n' "$BASH" "$(declare -f patient_ssh)" >"$scratch/ssh"
  chmod +x "$scratch/ssh"
  [[ ! -x $scratch/ssh ]] || ssh=$scratch/ssh # not on a noexec mount
}

sweep_host() {
  connect_s=5 timeout 10 "$ssh" -x "$2" bash &>/dev/null <<<"$(declare -f kill_marked); kill_marked $1"
  return 0 # at ssh's 255, xargs would skip the other hosts
}

sweep() {
  kill_marked "$mark"
  [[ -s $scratch/hosts ]] || return
  export -f kill_marked sweep_host
  uniq "$scratch/hosts" | grep -vxF -e localhost -e "$HOSTNAME" -e "${HOSTNAME%%.*}" |
    ssh=$ssh xargs -r -n1 -P256 bash -c 'sweep_host "$@"' sweep "$mark"
}

# MPICH ends a job whose rank 0 falls 64 KiB behind its input, so a long line must not come in one burst.
paced_input() {
  while [[ $(LC_ALL=C dd bs=8k count=1 2>&1 >&4) =~ ^(0\+1|1\+0) ]]; do sleep 0.01; done 4>&1
}

# Runs mpirun until it ends, we get SIGTERM, or our standard input closes, which means that busbw is gone.
supervise() {
  local mpirun lifeline code asked='' tick
  trap 'asked=1' TERM HUP INT
  trap : PIPE
  exec 3< <(exec 2>/dev/null && paced_input; kill -TERM $$)
  lifeline=$!
  ((interactive)) || exec 3</dev/null
  BUSBW_LAUNCH=$mark "$@" <&3 3<&- &
  mpirun=$!
  exec 3<&- 2>/dev/null # bash would report each process that we kill
  [[ $asked ]] || wait $mpirun
  code=$?
  if [[ $asked ]]; then
    code=143
    kill -TERM $mpirun # given time, it removes its shared-memory files
    for ((tick = 0; tick < 60; tick++)); do
      kill -0 $mpirun || break
      sleep 0.05
    done
  else
    kill $lifeline
  fi
  ((code == 0)) || sweep
  return $code
}
