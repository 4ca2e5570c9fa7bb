#!/usr/bin/env bash
# Makes a node of the inside of tests/containers/rig.py, and runs each line that is written to the pipe `commands`.
# It ends when standard input closes, or after an hour. No setting of the machine changes.
set -euo pipefail
[[ ${QFAAS_RIG:-} == 1 ]] || { echo "This runs only inside tests/containers/rig.py." >&2 && exit 1; }

for folder in /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
# These are the whole machine's. The kubelet insists on three values, and is shown files that hold them.
for folder in vm kernel fs; do mount --bind -o ro /proc/sys/$folder /proc/sys/$folder; done
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /

echo 1 >/proc/sys/net/ipv4/ip_forward
ip link add node type bridge
ip address add "$NODE_ADDRESS/24" dev node
ip link set node up
ip route add "$SERVICE_RANGE" dev node

serve() {
    "$@" >>"$1.log" 2>&1 3>&- &
    echo $! >"$1.pid"
    wait $! || true
    touch "$1.ended"
}

mkfifo commands
exec 3<>commands
{ read -r -t 3600 || echo exit >&3; } <&0 &
while read -r -u 3 line; do eval "$line"; done
