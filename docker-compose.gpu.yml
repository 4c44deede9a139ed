# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
# Needs the NVIDIA Container Toolkit. The trainer has one rank on each of its GPUs.

x-gpus: &gpus
  resources:
    reservations:
      devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

services:
  # The default preset depends on the device, so the job is checked on the trainer's.
  setup:
    deploy: *gpus
    environment:
      CUDA_VISIBLE_DEVICES: ${SFBD_TRAINER_GPUS:-0}

  trainer:
    deploy: *gpus
    shm_size: 8gb # For NCCL.
    entrypoint: [torchrun, --standalone, --nproc-per-node=gpu, -m, sfbd_services]
    environment:
      TORCH_ELASTIC_SHUTDOWN_TIMEOUT: 600 # For the checkpoint.
      CUDA_VISIBLE_DEVICES: ${SFBD_TRAINER_GPUS:-0}

  # With --device, a GPU that is not there is an error and not a silent crawl on the CPU.
  denoiser:
    deploy: *gpus
    entrypoint: [sh, /scripts/until-end.sh, sfbd, denoiser, --device=cuda]
    environment:
      CUDA_VISIBLE_DEVICES: ${SFBD_DENOISER_GPU:-1}

  evaluator:
    deploy: *gpus
    entrypoint: [sh, /scripts/until-end.sh, sfbd, evaluator, --device=cuda]
    environment:
      CUDA_VISIBLE_DEVICES: ${SFBD_EVALUATOR_GPU:-${SFBD_DENOISER_GPU:-1}}
