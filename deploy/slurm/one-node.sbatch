#!/usr/bin/env bash
# One node, on which every GPU trains. The denoiser and the evaluator share the last.
#
#   sbatch [--gpus=N] deploy/slurm/one-node.sbatch RUN DATASET... [options of sfbd trainer]
#
# sfbd, torchrun and redis-server must be on PATH. The same command resumes a run that reached its
# time limit.
#
#SBATCH --job-name=sfbd --nodes=1 --ntasks=1 --gpus=4 --cpus-per-task=20 --mem=80G --time=72:00:00
set -euo pipefail
run=$1
shift

# Other jobs may share the node, so Redis opens no port.
private=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -r "$private"' EXIT
redis-server --port 0 --unixsocket "$private/redis" --dir "$private" --save "" &

for worker in denoiser evaluator; do
  for _ in {1..5}; do
    sfbd "$worker" --run "$run" --device "cuda:$((SLURM_GPUS_ON_NODE - 1))" && break
  done &
done

srun --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  torchrun --standalone --nproc-per-node=gpu --max-restarts=3 -m sfbd_services trainer \
  --out "$run" --redis "unix://$private/redis" "$@"
