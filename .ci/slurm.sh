#!/bin/sh
# A real Slurm from Debian's packages: two nodes on this host, on loopback, with all its state in one folder.
#   sh .ci/slurm.sh install      apt-get the packages, unless they are there
#   sh .ci/slurm.sh start DIR    prints the path to export as SLURM_CONF
#   sh .ci/slurm.sh stop DIR
set -eu
PATH=$PATH:/usr/sbin

fail() { echo "error: $*" >&2; exit 4; }

installed() {
    for program in munged slurmctld slurmd srun; do
        command -v "$program" >/dev/null || return 1
    done
}

# Slurm binds to every address or to its host name's, so elsewhere the daemons get a host name of their own.
on_loopback() {
    if [ "$host" = "$(hostname -s)" ]; then
        "$@"
    else
        # shellcheck disable=SC2016
        unshare --uts sh -c 'hostname localhost && exec "$@"' sh "$@"
    fi
}

start() {
    installed || fail "Slurm is not installed. Run: sh $0 install"
    [ -z "$(ls -A "$folder")" ] || fail "$folder is not empty. Name a new folder."
    getent ahostsv4 127.0.0.1 >/dev/null ||
        fail "Slurm resolves no address on a host whose only one is 127.0.0.1. Run: ip address add 127.0.0.2/8 dev lo"
    host=$(hostname -s)
    address=$(getent ahostsv4 "$(hostname)" | awk 'NR == 1 { print $1 }')
    case $address in 127.*) ;; *) host=localhost address=127.0.0.1 ;; esac
    port=$((10000 + $$ % 3000 * 3))
    mkdir "$folder/state" "$folder/node1" "$folder/node2"
    cat >"$SLURM_CONF" <<END
ClusterName=titancheck
SlurmctldHost=$host($address)
SlurmctldPort=$port
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/%n
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/%n.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/%n.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
NodeName=node1 NodeHostname=$host NodeAddr=$address Port=$((port + 1)) CPUs=8
NodeName=node2 NodeHostname=$host NodeAddr=$address Port=$((port + 2)) CPUs=8
PartitionName=main Nodes=node1,node2 Default=YES State=UP
END
    { cat "$SLURM_CONF"; echo CommunicationParameters=NoCtldInAddrAny,NoInAddrAny; } >"$folder/daemons.conf"
    (umask 077 && head -c 128 /dev/urandom >"$folder/munge.key")
    trap stop EXIT
    # --force: munged objects to any folder under /tmp.
    munged --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
        --pid-file="$folder/munged.pid" --log-file="$folder/munged.log" --seed-file="$folder/munge.seed"
    on_loopback slurmctld -f "$folder/daemons.conf"
    on_loopback slurmd -f "$folder/daemons.conf" -N node1
    on_loopback slurmd -f "$folder/daemons.conf" -N node2
    for _ in $(seq 100); do
        if [ "$(sinfo --noheader --states=idle --responding --format=%D 2>/dev/null)" = 2 ]; then
            trap - EXIT
            echo "$SLURM_CONF"
            return
        fi
        sleep 0.3
    done
    fail "Slurm's nodes did not come up. See the logs in $folder."
}

ours() { grep -qsF "$folder/" "/proc/$1/cmdline"; }

stop() {
    if ours "$(cat "$folder/slurmctld.pid" 2>/dev/null || echo none)"; then
        scancel --partition=main || true
        for _ in $(seq 50); do
            [ -n "$(squeue --noheader)" ] || break
            sleep 0.2
        done
    fi
    for name in node1 node2 slurmctld munged; do
        pid=$(cat "$folder/$name.pid" 2>/dev/null) || continue
        for signal in TERM $(seq 50 | sed 's/.*/0/') KILL; do
            ours "$pid" || break
            kill -s "$signal" "$pid" 2>/dev/null || true
            sleep 0.1
        done
    done
}

case ${1-}:$# in
install:1)
    installed && exit
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends munge slurm-client slurmctld slurmd
    ;;
start:2 | stop:2)
    mkdir -p "$2"
    folder=$(cd "$2" && pwd)
    export SLURM_CONF="$folder/slurm.conf"
    "$1"
    ;;
*) fail "usage: sh $0 install | start DIR | stop DIR" ;;
esac
