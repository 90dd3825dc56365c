#!/usr/bin/env bash
# Starts one part of a cluster in the foreground. Every deployment and the integration test use it.
# Further options go to `ray start`, `mlflow server` or `cgsweep serve`, and override those here.
set -euo pipefail

fail() {
    echo "$1" >&2
    exit 2
}
usage() { fail "usage: $0 head | worker HEAD:6379 | mlflow | api [OPTION...]"; }
need() { [[ -n ${!1:-} ]] || fail "$1 is not set. Set it to $2."; }

export RAY_AUTH_MODE=token RAY_ENABLE_UV_RUN_RUNTIME_ENV=0
# With statistics off, Ray still sends one report to say so.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI='' HF_HUB_DISABLE_TELEMETRY=1
export AWS_EC2_METADATA_DISABLED=${AWS_EC2_METADATA_DISABLED:-true}

node() {
    need RAY_AUTH_TOKEN "one secret for the whole cluster, such as from \`openssl rand -hex 32\`"
    # Only this file stops Ray from asking three clouds' metadata addresses where it is.
    local marker=$HOME/ray_bootstrap_config.yaml
    [[ -e $marker ]] || echo '{}' >"$marker" ||
        fail "Cannot write $marker. Set HOME to a folder that you can write to."
    ulimit -n 65536 2>/dev/null || ulimit -n hard
    # Looking for TPUs asks a metadata address too.
    exec ray start --block --disable-usage-stats --resources='{"TPU":0}' "$@"
}

role=${1:-}
shift || usage
case $role in
head)
    # It runs the drivers, so it takes no trials.
    node --head --port=6379 --dashboard-host=0.0.0.0 --num-cpus=0 --num-gpus=0 "$@"
    ;;
worker)
    [[ ${1:-} == *:* ]] || usage
    node --address="$1" "${@:2}"
    ;;
mlflow)
    need CGSWEEP_DATABASE_URL "postgresql://USER:PASSWORD@HOST/NAME"
    need MLFLOW_ARTIFACTS_DESTINATION "a folder that lasts, for the registered models"
    need MLFLOW_SERVER_ALLOWED_HOSTS "each HOST:PORT by which clients reach it, with commas between"
    # Not an option, since every user of the machine can read those.
    export MLFLOW_BACKEND_STORE_URI=$CGSWEEP_DATABASE_URL
    # Its background jobs take eight processes, and cgsweep starts none.
    export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
    exec mlflow server --host=0.0.0.0 --port=5000 --workers=1 "$@"
    ;;
api)
    exec cgsweep serve --host=0.0.0.0 --port=8000 "$@"
    ;;
*)
    usage
    ;;
esac
