#!/usr/bin/env bash
# Runs a command beside a one-node Slurm that lives in a temporary folder and listens on this machine only.
# Needs root, and Debian's slurm-wlm and munge.
# usage: bash tests/slurm.sh COMMAND...
set -euo pipefail
state=$(mktemp -d)
chmod 755 "$state"
export SLURM_CONF=$state/slurm.conf VLPROMPT_TEST_SLURM=1
node=$(hostname -s)
cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$node(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
KillWait=1
NodeName=$node NodeAddr=127.0.0.1 CPUs=2
PartitionName=test Nodes=ALL Default=YES State=UP
CONF
trap 'scancel --me || true; kill $(jobs -p); wait; rm -rf "$state"' EXIT
mungekey --create --keyfile "$state/munge.key"
munged --foreground --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
    --pid-file "$state/munged.pid" --seed-file "$state/munge.seed" &> "$state/munged.log" &
sleep 1
slurmctld -D &> "$state/slurmctld.log" &
slurmd -D &> "$state/slurmd.log" &
for _ in $(seq 30); do
    [ "$(sinfo --noheader --format=%T 2> /dev/null)" = idle ] && break
    sleep 1
done
[ "$(sinfo --noheader --format=%T)" = idle ] || { tail "$state"/*.log; exit 1; }
"$@"
