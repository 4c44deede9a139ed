#!/usr/bin/env bash
# The paper's set-up: four GPUs train, and a fifth denoises and evaluates beside them.
#
#   sbatch deploy/slurm/train.sbatch RUN DATASET... [options of sfbd trainer]
#
# RUN must be on a file system that both parts of the job see. sfbd, torchrun and redis-server
# must be on PATH. The same command resumes a run that reached its time limit.
#
#SBATCH --job-name=sfbd --nodes=1 --ntasks=1 --gpus=4 --cpus-per-task=16 --mem=64G --time=72:00:00
#SBATCH hetjob
#SBATCH --nodes=1 --ntasks=1 --gpus=1 --cpus-per-task=4 --mem=16G --time=72:00:00
set -euo pipefail
run=$1
shift

# This script runs on the trainer's node. Other jobs may share it, so Redis opens no port.
private=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -r "$private"' EXIT
redis-server --port 0 --unixsocket "$private/redis" --dir "$private" --save "" &

# They wait for RUN/worker.json, which tells them the address, and exit when the run ends.
for worker in denoiser evaluator; do
  for _ in {1..5}; do
    srun --het-group=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK_HET_GROUP_1" --overlap \
      sfbd "$worker" --run "$run" && break
  done &
done

srun --het-group=0 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK_HET_GROUP_0" \
  torchrun --standalone --nproc-per-node=gpu --max-restarts=3 -m sfbd_services trainer \
  --out "$run" --redis "unix://$private/redis" --listen 0.0.0.0:0 "$@"
