#!/bin/bash
# on_two_hosts.sh FOLDER COMMAND...
#
# Makes two hosts, node1 and node2, which are network namespaces joined by a veth pair, and runs the command on node1.
# Both see FOLDER, but each has its own FOLDER/local. Afterwards FOLDER/traffic holds the bytes that node1 received
# and sent.
#
# All of it happens inside private namespaces. So no name, address or mount reaches the machine, and the kernel removes
# them, and every process, when this script ends in any way.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if [ $$ != 1 ]; then
  exec unshare --user --map-root-user --net --mount --pid --mount-proc --kill-child "$0" "$@"
fi

folder=$1
shift

mount -t tmpfs tmpfs /run # Where `ip netns` keeps its names.
printf '127.0.0.1 localhost\n192.0.2.1 node1\n192.0.2.2 node2\n' >/run/hosts
mount --bind /run/hosts /etc/hosts
mkdir -p "$folder"/{local,disk-of-node1,disk-of-node2}
ln -s "$folder" /run/folder

ip netns add node1
ip netns add node2
ip link add eth0 netns node1 type veth peer name eth0 netns node2
for number in 1 2; do
  ip -netns "node$number" address add "192.0.2.$number/24" dev eth0
  ip -netns "node$number" link set eth0 up
  ip -netns "node$number" link set lo up
done

# Stands in for ssh: `login HOST WORDS...` gives the words to a shell on that host, with a bare environment.
cat >/run/login <<'END'
#!/bin/sh
host=$1
shift
exec env -i PATH="$PATH" HOME=/run/folder/local TMPDIR=/dev/shm ip netns exec "$host" unshare --uts sh -ec "
  hostname $host
  mount -t tmpfs tmpfs /dev/shm
  mount --bind /run/folder/disk-of-$host /run/folder/local
  $*"
END
chmod +x /run/login

status=0
# Open MPI 4 reads the first variable, and Open MPI 5 the second.
/run/login node1 env OMPI_MCA_plm_rsh_agent=/run/login PRTE_MCA_plm_ssh_agent=/run/login "${@@Q}" || status=$?
ip netns exec node1 cat /sys/class/net/eth0/statistics/{rx,tx}_bytes >"$folder/traffic"
exit $status
