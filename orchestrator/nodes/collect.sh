#!/bin/bash
# Prints what a node knows of itself, in sections. It only reads, needs no root and writes no file.
# Like nodes print the same text: serial numbers are dropped and free space is rounded.
# Never print a command line or the environment, which may hold secrets.

: "${busbw_sections:=system processes ports pci gpus clocks mig fabric remaps apps nvlinks topo cuda acs programs guids counters nvlink_errors}"
: "${busbw_limit_s:=20}" "${busbw_nccl_tests:=}" "${busbw_setup_status:=0}"
root=${BUSBW_SYSROOT:-} # a folder that stands in for /, in tests

limited() { timeout -k 1 "$busbw_limit_s" "$@"; }
smi() { limited nvidia-smi "$@"; }
query() { smi "--query-gpu=index,$1" --format=csv,noheader,nounits; }

# Prints a tab, then KEY=the first line of FILE.
field() {
  local value=
  read -r value 2>/dev/null <"$2"
  printf '\t%s=%s' "$1" "$value"
}

cores() {
  local file siblings
  local -A seen=()
  for file in "$root"/sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings_list; do
    read -r siblings <"$file" && seen[$siblings]=1
  done
  echo "${#seen[@]}"
}

show_system() {
  local key value file blocks size denied=0 switches=("$root"/proc/driver/nvidia-nvswitch/devices/*)
  read -r value <"$root/proc/sys/kernel/osrelease" && echo "kernel=$value"
  echo "machine=$HOSTTYPE"
  echo "cores=$(cores)"
  read -r _ value _ <"$root/proc/meminfo" && echo "memory_gib=$(((value + 524288) / 1048576))"
  echo "memlock_kib=$(ulimit -l)"
  while read -r key value; do
    [[ $key == CapEff: ]] && echo "may_lock_memory=$((16#$value >> 14 & 1))"
  done <"$root/proc/self/status"
  if read -r blocks size < <(stat -f -c '%a %S' "$root/dev/shm"); then
    echo "shm_free_mib=$((blocks * size >> 30 ? 1024 : blocks * size >> 20))"
  fi
  grep -qsw hypervisor "$root/proc/cpuinfo" && echo virtual=1
  read -r value <"$root/proc/cmdline"
  [[ " $value " == *" iommu=pt "* || " $value " == *" iommu.passthrough=1 "* ]] && echo iommu_passthrough=1
  [[ -d $root/sys/module/nvidia_peermem || -d $root/sys/module/nv_peer_mem ]] && echo peermem=1
  if read -r value <"$root/proc/driver/nvidia/version"; then
    [[ $value == *"Open Kernel Module"* ]] && echo module=open || echo module=proprietary
  fi
  # A job's cgroup hides the GPUs that it was not given, which must not look like lost GPUs.
  for file in "$root"/dev/nvidia[0-9]*; do [[ -r $file ]] || denied=$((denied + 1)); done
  echo "gpus_denied=$denied"
  echo "nvswitches=${#switches[@]}"
  ((${#switches[@]})) && echo "fabric_manager=$(limited systemctl is-active nvidia-fabricmanager)"
  return 0
} 2>/dev/null

show_processes() {
  timeout -k 1 3 ps -eo comm=,args= | awk '
    $1 == "nvidia-smi" || ($1 == "watch" && /nvidia-smi/) { seen["nvidia-smi"] }
    $1 ~ /^nv-fabricmanage/ { seen["fabric-manager"] }
    END { for (name in seen) print name }'
}

show_ports() {
  local port device key route='' netdev
  while read -r netdev key _; do
    [[ $key == 00000000 ]] && route=$netdev && break
  done 2>/dev/null <"$root/proc/net/route"
  for port in "$root"/sys/class/infiniband/*/ports/*; do
    device=${port%/ports/*}
    printf 'device=%s\tport=%s' "${device##*/}" "${port##*/}"
    for key in state phys_state rate link_layer; do field "$key" "$port/$key"; done
    for key in fw_ver board_id; do field "$key" "$device/$key"; done
    [[ -n $route && -e $device/device/net/$route ]] && printf '\tdefault_route=1'
    cd -P "$device/device" 2>/dev/null && printf '\tpath=%s' "${PWD#*/sys/devices/}"
    echo
  done
}

show_guids() {
  local port device gid
  for port in "$root"/sys/class/infiniband/*/ports/*; do
    device=${port%/ports/*}
    read -r gid 2>/dev/null <"$port/gids/0" && echo "${device##*/} ${port##*/} $gid"
  done
  return 0
}

# Every PCI function from each GPU and RDMA device up to its root port.
show_pci() {
  local device class vendor key ends=("$root"/sys/class/infiniband/*/device)
  local -A seen=()
  for device in "$root"/sys/bus/pci/devices/*; do
    read -r vendor <"$device/vendor" && [[ $vendor == 0x10de ]] &&
      read -r class <"$device/class" && [[ $class == 0x03* ]] && ends+=("$device")
  done
  for device in "${ends[@]}"; do
    cd -P "$device" || continue
    device=$PWD
    while [[ ${device##*/} == *:*:*.? && -z ${seen[$device]:-} ]]; do
      seen[$device]=1
      printf 'path=%s' "${device#*/sys/devices/}"
      for key in {current,max}_link_{speed,width} numa_node; do field "$key" "$device/$key"; done
      [[ -e $device/iommu_group ]] && field iommu "$device/iommu_group/type"
      echo
      device=${device%/*}
    done
  done
} 2>/dev/null

# The error counters that are not zero.
show_counters() {
  local port device file value
  for port in "$root"/sys/class/infiniband/*/ports/*; do
    device=${port%/ports/*}
    printf '%s %s' "${device##*/}" "${port##*/}"
    for file in \
      "$port"/counters/{link_downed,link_error_recovery,symbol_error,local_link_integrity_errors} \
      "$port"/counters/port_{rcv_errors,xmit_discards,xmit_wait} \
      "$port"/hw_counters/{packet_seq_err,out_of_sequence,local_ack_timeout_err} \
      "$device"/device/net/e*/carrier_down_count; do
      [[ -e $file ]] || continue
      read -r value 2>/dev/null <"$file" || value=unread
      [[ $value == 0 ]] || printf ' %s=%s' "${file##*/}" "$value"
    done
    echo
  done
}

# One unknown field fails a whole query, so the fields that came later are asked for apart.
show_gpus() { query pci.bus_id,memory.total,driver_version,vbios_version,ecc.errors.uncorrected.volatile.total,name; }
show_clocks() { query utilization.gpu,clocks_event_reasons.active || query utilization.gpu,clocks_throttle_reasons.active; }
show_mig() { query mig.mode.current; }
show_fabric() { query fabric.state,fabric.status; }
show_remaps() { smi --query-remapped-rows=gpu_bus_id,remapped_rows.pending,remapped_rows.failure --format=csv,noheader; }
# A process may have put its arguments into its name.
show_apps() { smi --query-compute-apps=gpu_bus_id,process_name --format=csv,noheader | sed -E 's/^([^ ]+ [^ ]+).*/\1/; s|, .*/|, |'; }
show_nvlinks() { smi nvlink -s | sed 's/ (UUID.*//'; }
show_nvlink_errors() { smi nvlink -e | sed -n 's/^\(GPU [0-9]*\):.*/\1:/p; /[Ee]rrors: [1-9]/p'; }
show_topo() { smi topo -m | sed '/^ *[A-Z#]* *= /d'; }
show_cuda() { smi -q -d COMPUTE | sed -n '/^CUDA.*Version/p'; }
show_acs() { limited lspci -D -vvv -d ::0604 2>/dev/null | sed -nE 's/^([0-9a-f:.]+) .*/\1/p; /ACSCtl|access denied/p'; }

# Without a folder, it looks on the PATH and where packages and cloud images put nccl-tests.
show_programs() {
  local folder name program='' libraries nccl folders=("$busbw_nccl_tests")
  if [[ -z $busbw_nccl_tests ]]; then
    IFS=: read -ra folders <<<"$PATH"
    folders+=({"$root"/opt,"$root"/usr/local,"${HOME:-}"}/nccl-tests{/build,/bin,})
  fi
  for folder in "${folders[@]}"; do
    for name in all_reduce_perf_mpi all_reduce_perf; do
      [[ -f $folder/$name && -x $folder/$name ]] && program=$folder/$name && break 2
    done
  done
  echo "setup_status=$busbw_setup_status"
  [[ -n $program ]] || return 0
  echo "program=$program"
  libraries=$(limited ldd "$program" 2>&1) || return 0
  echo "missing=$(awk '/not found/ { print ($2 == "=>" ? $1 : $(NF - 5)) }' <<<"$libraries" | sort -u | paste -sd' ')"
  grep -qaF MPI_Init "$program" && echo mpi=1 || echo mpi=0
  nccl=$(awk '$1 ~ /^libnccl\.so/ && $3 ~ /^\// { print $3; exit }' <<<"$libraries")
  nccl=$(readlink -f "${nccl:-$program}")
  [[ $nccl =~ \.so\.([0-9]+\.[0-9]+\.[0-9]+)$ ||
    $(limited grep -aom1 'NCCL version [0-9][0-9.]*' "$nccl") =~ ([0-9.]+) ]] && echo "nccl=${BASH_REMATCH[1]}"
  return 0
}

section() {
  "show_$1"
  echo "exit $?"
}

collect() {
  local name text pipe left processes=''
  local -A pipes=()
  shopt -s nullglob
  set +eu -o pipefail
  export LC_ALL=C PATH=$PATH:/usr/sbin:/sbin
  SECONDS=0
  # First, or it would see our own nvidia-smi.
  [[ $busbw_sections == *processes* ]] && processes=$(section processes 2>&1)
  for name in ${busbw_sections/processes/}; do
    exec {pipe}< <(exec 2>&1 && section "$name")
    pipes[$name]=$pipe
  done
  # A tool stuck in the driver outlives every signal, so the reading has a deadline of its own.
  for name in ${busbw_sections/processes/}; do
    left=$((busbw_limit_s + 1 - SECONDS))
    IFS= read -r -d '' -t "$((left > 0 ? left : 0)).1" -u "${pipes[$name]}" text
    printf '\n@@ %s\n%s' "$name" "$text"
  done
  [[ -n $processes ]] && printf '\n@@ processes\n%s' "$processes"
  printf '\n@@ end\n'
}

(collect </dev/null)
