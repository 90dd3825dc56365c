#!/usr/bin/env bash
# Runs one cgsweep command on a Ray cluster made of the job's nodes. From the repository's root,
# with cgsweep[cluster] on the PATH:
#   sbatch --nodes=4 --gpus-per-node=8 deploy/slurm.sbatch launch cfa --dataset fmow --name fmow
# From elsewhere, set CGSWEEP_START to the path of start.sh.
#
#SBATCH --job-name=cgsweep
#SBATCH --ntasks-per-node=1
# Ray's ports are fixed, so two clusters cannot share a node.
#SBATCH --exclusive
#SBATCH --mem=0
# As Ctrl-C would, before the time limit. Submitting the same named sweep again resumes it.
#SBATCH --signal=B:INT@120
set -euo pipefail

fail() {
    echo "$1" >&2
    exit 2
}

start=${CGSWEEP_START:-$SLURM_SUBMIT_DIR/deploy/start.sh}
[[ -x $start ]] || fail "$start is missing. Set CGSWEEP_START to the path of start.sh."
(($#)) || fail "Give a cgsweep command after the script's name, such as: launch cfa --dataset digits"

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN
unset RAY_ADDRESS CGSWEEP_SERVER
head=$SLURMD_NODENAME
address=$(scontrol show node "$head" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
# Ray's own /tmp/ray may belong to another user.
scratch=--temp-dir=/tmp/ray-$SLURM_JOB_ID
# With CGSWEEP_STORAGE, each node keeps its copies here. Later jobs reuse what the site leaves.
export CGSWEEP_NODE_CACHE=${CGSWEEP_NODE_CACHE:-${SLURM_TMPDIR:-${TMPDIR:-/tmp}}/cgsweep-cache-$UID}

await_nodes() {
    local step=$!
    until RAY_AUTH_MODE=token RAY_ADDRESS=http://$address:8265 ray list nodes --format=json \
        --filter=state=ALIVE --limit=10000 2>/dev/null | grep -o '"node_id"' | wc -l | grep -qx "$1"; do
        kill -0 "$step" 2>/dev/null || fail "Ray did not start. The lines above say why."
        ((SECONDS < 600)) || fail "Not all nodes joined within 10 minutes. The lines above say why."
        sleep 2
    done
}

# Here the head takes trials too, since its GPUs are paid for.
srun --cpu-bind=none --nodes=1 --ntasks=1 --nodelist="$head" "$start" head "$scratch" \
    --num-cpus="$SLURM_CPUS_ON_NODE" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" &
await_nodes 1
if ((workers = SLURM_JOB_NUM_NODES - 1)); then
    srun --cpu-bind=none --nodes="$workers" --ntasks="$workers" --exclude="$head" \
        "$start" worker "$address:6379" "$scratch" &
    await_nodes "$SLURM_JOB_NUM_NODES"
fi

# Slurm ends the nodes when this does.
RAY_ADDRESS=http://$address:8265 exec cgsweep "$@"
