#!/bin/bash
# Prints what a node knows of itself, in sections. It only reads, needs no root and writes no file.
# Like nodes print the same text: serial numbers are dropped and free space is rounded.
# Never print a command line or the environment, which may hold secrets.

: "${busbw_sections:=system processes ports pci gpus clocks mig fabric remaps apps nvlinks topo cuda acs vpd roce imex clique kfd amd nvlink_health programs guids counters pauses nvlink_errors}"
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
  read -r value <"$root/proc/sys/kernel/numa_balancing" && echo "numa_balancing=$value"
  echo "nvswitches=${#switches[@]}"
  ((${#switches[@]})) && echo "fabric_manager=$(limited systemctl is-active nvidia-fabricmanager)"
  return 0
} 2>/dev/null

show_processes() {
  timeout -k 1 3 ps -eo comm=,args= | awk '
    $1 == "nvidia-smi" || ($1 == "watch" && /nvidia-smi/) { seen["nvidia-smi"] }
    $1 ~ /^nv-fabricmanage/ { seen["fabric-manager"] }
    $1 == "nvidia-imex" { seen["imex"] }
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
    [[ $device/device/driver -ef $root/sys/bus/pci/drivers/efa ]] && printf '\tefa=1'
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

is_gpu() {
  local vendor class
  read -r vendor <"$1/vendor" && [[ $vendor == 0x10de || $vendor == 0x1002 ]] &&
    read -r class <"$1/class" && [[ $class == 0x03* || $class == 0x12* ]]
}

# The function through which a ConnectX-8 reaches its GPU. It lies elsewhere on PCIe than the NIC's ports.
is_data_direct() {
  local vendor device
  read -r vendor <"$1/vendor" && [[ $vendor == 0x15b3 ]] && read -r device <"$1/device" && [[ $device == 0x2100 ]]
}

card_id() { [[ -r $1/vpd ]] && limited grep -aoEm1 'V3.[[:xdigit:]]{16,32}' "$1/vpd"; }

# Only root may read a card's VPD. It marks the managers of NVSwitches, and pairs a NIC with its Data Direct function.
show_vpd() {
  local device id
  local -A direct=()
  for device in "$root"/sys/bus/pci/devices/*; do
    is_data_direct "$device" || continue
    echo "data_direct=${device##*/}"
    id=$(card_id "$device") && direct[$id]=${device##*/}
  done
  for device in "$root"/sys/class/infiniband/*; do
    if [[ -r $device/device/vpd ]] && limited grep -qaF SW_MNG "$device/device/vpd"; then
      printf 'device=%s\tswitch_manager=1\n' "${device##*/}"
    elif ((${#direct[@]})) && id=$(card_id "$device/device") && [[ -n ${direct[$id]:-} ]]; then
      printf 'device=%s\tdata_direct=%s\n' "${device##*/}" "${direct[$id]}"
    fi
  done
} 2>/dev/null

# Of each GID, the RoCE version and the kind of address, but not the address.
show_roce() {
  local port device layer index gid type netdev
  for port in "$root"/sys/class/infiniband/*/ports/*; do
    read -r layer <"$port/link_layer" || continue
    [[ $layer == Ethernet ]] || continue
    device=${port%/ports/*}
    printf 'device=%s\tport=%s' "${device##*/}" "${port##*/}"
    field traffic_class "$device/tc/${port##*/}/traffic_class"
    read -r netdev <"$port/gid_attrs/ndevs/0" && field mtu "$root/sys/class/net/$netdev/mtu"
    for index in {0..254}; do
      read -r type <"$port/gid_attrs/types/$index" || continue
      read -r gid <"$port/gids/$index" || continue
      case $gid in
        0000:0000:0000:0000:0000:0000:0000:0000) continue ;;
        0000:0000:0000:0000:0000:ffff:*) gid=IPv4 ;;
        fe80:*) gid=link-local ;;
        *) gid=IPv6 ;;
      esac
      printf '\t%s=RoCE %s %s' "$index" "${type##* }" "$gid"
    done
    echo
  done
} 2>/dev/null

show_imex() {
  local file channel=0
  for file in "$root"/dev/nvidia-caps-imex-channels/channel*; do [[ -r $file ]] && channel=1; done
  echo "channel=$channel"
  echo "service=$(limited systemctl is-active nvidia-imex)"
} 2>/dev/null

# AMD's GPUs in the order that HIP numbers them, which need not be amd-smi's. Links of type 11 are xGMI.
show_kfd() {
  local index=0 node
  while node=$root/sys/class/kfd/kfd/topology/nodes/$((index++)) && [[ -d $node ]]; do
    read -r _ <"$node/properties" || { echo denied=1 && continue; }
    awk 'NR == FNR { own[$1] = $2; next } $1 == "type" && $2 == 11 { links++ }
      END { if (own["simd_count"]) printf "domain=%d\tlocation=%d\txgmi=%d\n", own["domain"], own["location_id"], links }
    ' "$node/properties" "$node"/io_links/*/properties
  done
} 2>/dev/null

show_amd() {
  if command -v amd-smi >/dev/null; then
    limited amd-smi static --asic --bus --vram --driver && limited amd-smi metric --ecc
  else
    limited rocm-smi --showproductname --showbus --showdriverversion --showmeminfo vram
  fi 2>&1 | sed -nE '/^ *(GPU|MARKET_NAME|BDF|SIZE|(DRIVER_)?VERSION|TOTAL_UNCORRECTABLE_COUNT):/{p;d}
    /Card [Ss]eries|PCI Bus|VRAM Total Memory|Driver version|ERROR|[Ee]rror|[Pp]ermission/p'
}

# Every PCI function from each GPU and RDMA device up to its root port.
show_pci() {
  local device key ends=("$root"/sys/class/infiniband/*/device)
  local -A seen=()
  for device in "$root"/sys/bus/pci/devices/*; do
    if is_gpu "$device" || is_data_direct "$device"; then ends+=("$device"); fi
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
      "$port"/hw_counters/{packet_seq_err,out_of_sequence,local_ack_timeout_err,rx_icrc_encapsulated} \
      "$port"/hw_counters/{np_ecn_marked_roce_packets,np_cnp_sent,rp_cnp_handled,rp_cnp_ignored} \
      "$port"/hw_counters/roce_{adp_retrans,adp_retrans_to,slow_restart} \
      "$port"/hw_counters/{rx_drops,retrans_pkts,retrans_timeout_events} \
      "$port"/hw_counters/{unresponsive_remote_events,impaired_remote_conn_events} \
      "$device"/device/net/e*/carrier_down_count; do
      [[ -e $file ]] || continue
      read -r value 2>/dev/null <"$file" || value=unread
      [[ $value == 0 ]] || printf ' %s=%s' "${file##*/}" "$value"
    done
    echo
  done
}

# The same for RoCE's pause frames and drops, which only ethtool tells.
show_pauses() {
  local port device netdev statistics
  for port in "$root"/sys/class/infiniband/*/ports/*; do
    device=${port%/ports/*}
    read -r netdev <"$port/gid_attrs/ndevs/0" || continue
    statistics=$(limited ethtool -S "$netdev") || continue
    awk -F'[: ]+' -v port="${device##*/} ${port##*/}" 'BEGIN { printf "%s", port } END { print "" }
      $2 ~ /^([rt]x_(prio[0-7]|global)_pause|rx_(discards|crc_errors)_phy)$/ && $3 { printf " %s=%s", $2, $3 }
    ' <<<"$statistics"
  done
} 2>/dev/null

# One unknown field fails a whole query, so the fields that came later are asked for apart.
show_gpus() { query pci.bus_id,memory.total,driver_version,vbios_version,ecc.errors.uncorrected.volatile.total,name; }
show_clocks() { query utilization.gpu,clocks_event_reasons.active || query utilization.gpu,clocks_throttle_reasons.active; }
show_mig() { query mig.mode.current; }
show_fabric() { query fabric.state,fabric.status; }
show_clique() { query fabric.clusterUuid,fabric.cliqueId; }
show_remaps() { smi --query-remapped-rows=gpu_bus_id,remapped_rows.pending,remapped_rows.failure --format=csv,noheader; }
# A process may have put its arguments into its name.
show_apps() { smi --query-compute-apps=gpu_bus_id,process_name --format=csv,noheader | sed -E 's/^([^ ]+ [^ ]+).*/\1/; s|, .*/|, |'; }
show_nvlinks() { smi nvlink -s | sed 's/ (UUID.*//'; }
# Raw errors are those before correction, which healthy links have too.
nvlink_counters() { smi nvlink -e | sed -nE "s/^(GPU [0-9]+):.*/\1:/p; /Raw/d; /$1/p"; }
show_nvlink_errors() { nvlink_counters '([Ee]rrors|discards|(successful|failed) events): [1-9]'; }
show_nvlink_health() { nvlink_counters 'failed events: |(Errors|successful events): [1-9]'; }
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
  export LC_ALL=C PATH=$PATH:/usr/sbin:/sbin:/opt/rocm/bin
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
