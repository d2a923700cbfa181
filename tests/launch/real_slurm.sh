#!/bin/bash
# Check the Slurm path against a real single-node Slurm that exists for this run alone.
#
#   apt-get install slurm-wlm munge iproute2 libpmix-dev      # the last for Open MPI
#   sudo tests/launch/real_slurm.sh .venv [.venv-openmpi ...]
#
# The daemons live in their own network and process namespaces: they can reach only loopback,
# and they end with this script.
set -euo pipefail

if [ $$ != 1 ]; then
    exec timeout --signal=KILL 600 \
        unshare --net --uts --pid --fork --mount-proc --kill-child bash "$0" "$@"
fi

root=$(cd "$(dirname "$0")/../.." && pwd)
venvs=()
for venv in "${@:-$root/.venv}"; do venvs+=("$(cd "$venv" && pwd)"); done
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
export SLURM_CONF=$state/slurm.conf

fail() {
    echo "FAILED: $1"
    tail -n 20 "$state"/{output,slurmd.log,slurmctld.log}
    exit 1
}

# check NAME COMMAND...
check() {
    "${@:2}" || fail "$1"
    echo "ok: $1"
}

# until_true COMMAND...: poll for up to 30 seconds.
until_true() {
    for _ in $(seq 150); do
        "$@" && return
        sleep 0.2
    done
    return 1
}

# exits STATUS COMMAND...: keep the command's output, and compare its status.
exits() {
    local status=0
    timeout 90 "${@:2}" >"$state/output" 2>&1 </dev/null || status=$?
    [ "$status" = "$1" ]
}

says() { grep -qF -- "$1" "${2:-$state/output}"; }
node_is_idle() { [ "$(sinfo --noheader --format=%T 2>/dev/null)" = idle ]; }
both_started() { [ -s rank-0.pid ] && [ -s rank-1.pid ]; }
both_ended() { [ ! -e "/proc/$(<rank-0.pid)" ] && [ ! -e "/proc/$(<rank-1.pid)" ]; }

start_slurm() {
    hostname localhost
    ip link set lo up
    # The resolver returns no IPv4 address on a host that has only 127.0.0.1.
    ip address add 127.0.0.2/8 dev lo
    chmod 755 "$state"
    mkdir "$state"/{controller,node}
    touch "$state/output"
    mungekey --create --keyfile "$state/munge.key"
    munged --foreground --force --key-file "$state/munge.key" --socket "$state/munge" \
        --pid-file "$state/munge.pid" --seed-file "$state/munge.seed" 2>"$state/munge.log" &
    cat >"$SLURM_CONF" <<EOF
ClusterName=distkit
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket=$state/munge
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
$(slurmd -C | head -n 1) NodeAddr=127.0.0.1
PartitionName=all Nodes=localhost Default=YES State=UP
EOF
    until_true test -S "$state/munge"
    slurmctld -D >"$state/slurmctld.log" 2>&1 &
    slurmd -D >"$state/slurmd.log" 2>&1 &
    check "$(sinfo --version) is up" until_true node_is_idle
}

write_scripts() {
    cat >report.py <<'EOF'
import os, sys
import distkit as dk
mesh = dk.get_mesh()
step, threads = os.environ["SLURM_STEP_ID"], os.environ["OMP_NUM_THREADS"]
print(f"rank {mesh.rank} of {mesh.num_ranks} in step {step}, {threads} threads, {sys.argv[1:]}")
EOF
    cat >fail.py <<'EOF'
import os, sys, time
sys.exit(7) if os.environ["SLURM_PROCID"] == "1" else time.sleep(300)
EOF
    cat >once.py <<'EOF'
import os, distkit as dk
if dk.get_mesh().rank == 1 and os.environ["DISTKIT_ATTEMPT"] == "1":
    os.kill(os.getpid(), 9)
dk.arange(4, split=0).sum().item()
EOF
    cat >stop.py <<'EOF'
import time, distkit as dk
while not dk.should_stop():
    time.sleep(0.1)
time.sleep(3)
print("saved on rank", dk.get_mesh().rank)
EOF
    cat >sleep.py <<'EOF'
import os, pathlib, time
pathlib.Path(f"rank-{os.environ['SLURM_PROCID']}.pid").write_text(str(os.getpid()))
time.sleep(300)
EOF
}

check_signal() {
    rm -f rank-*.pid
    salloc --quiet -n 2 sh -c 'echo $$ >launcher.pid; exec "$@"' - "$distkit" launch sleep.py \
        >"$state/output" 2>&1 </dev/null &
    until_true both_started || fail "the ranks start"
    kill "-$1" "$(<launcher.pid)"
    check "SIG$1 ends both ranks" until_true both_ended
    wait $! || true
}

is_requeued() { [[ $(scontrol show job "$1") == *Restarts=1* ]]; }

# Slurm looks at its jobs' time limits twice a minute, so the signal takes a while.
check_requeue() {
    printf '[slurm]\ntime = 2\nsignal = 75\nrequeue = true\n[job]\nscript = "stop.py"' >stop.toml
    "$distkit" launch -n 2 --sbatch stop.sbatch stop.toml
    job=$(sbatch --parsable --output "$state/output" stop.sbatch)
    until_true is_requeued "$job" || until_true is_requeued "$job" || true
    check "the early signal requeues the job" until_true is_requeued "$job"
    check "after it has saved" says "saved on rank 1"
    scancel "$job"
}

check_venv() {
    distkit=$1/bin/distkit
    echo "== $1"
    cd "$(mktemp -d "$state/a földer XXXX")"
    write_scripts

    "$distkit" launch --sbatch hello.sbatch "$root/configs/slurm.toml"
    check "sbatch runs configs/slurm.toml" exits 0 sbatch --wait hello.sbatch
    check "on two ranks" says "rank 1 of 2" slurm-*.out
    check "to the right sum" says "sum of 0..99: 4950" slurm-*.out

    "$distkit" launch -n 2 --sbatch text.sbatch report.py : '$(id)' $'\n#SBATCH --bad\r\n'
    check "sbatch runs a script" exits 0 sbatch --wait --output text.out text.sbatch
    check "whose arguments stay text" says "[':', '\$(id)', '\\n#SBATCH --bad\\r\\n']" text.out

    check "salloc runs a script" exits 0 salloc -n 2 "$distkit" launch --label report.py
    check "by srun, labelled" says "1: rank 1 of 2 in step 0, 1 threads"
    check "one task runs" exits 0 salloc -n 1 -c 2 "$distkit" launch report.py
    check "with its two cores" says "rank 0 of 1 in step 0, 2 threads"
    check "a step can launch" exits 0 salloc -n 2 srun -n 1 "$distkit" launch -n 2 report.py
    check "another" says "rank 1 of 2 in step 1"

    check "a failed rank ends the job" exits 7 salloc -n 2 "$distkit" launch fail.py
    check "and is named" says "distkit: rank 1 exited with status 7"
    check "a restart" exits 0 salloc -n 2 "$distkit" launch --max-restarts 1 once.py
    check "follows a kill" says "distkit: rank 1 was killed by SIGKILL"
    check_requeue
    check_signal TERM
    check_signal INT
}

start_slurm
for venv in "${venvs[@]}"; do check_venv "$venv"; done
echo "all checks passed"
