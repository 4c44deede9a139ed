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
    entrypoint: [sh, /scripts/lifetime.sh, lead, torchrun, --standalone, -m, sfbd_services]
    environment:
      CUDA_VISIBLE_DEVICES: ${SFBD_TRAINER_GPUS:-0}
      PET_NPROC_PER_NODE: gpu

  # With --device, a GPU that is not there is an error and not a silent crawl on the CPU.
  denoiser:
    deploy: *gpus
    command: >-
      denoiser --connect /secrets/worker/worker.json --address trainer:50051
      --metrics 0.0.0.0:9400 --trusted-network --device cuda
    environment:
      CUDA_VISIBLE_DEVICES: ${SFBD_DENOISER_GPU:-1}

  evaluator:
    deploy: *gpus
    command: >-
      evaluator --connect /secrets/worker/worker.json --address trainer:50051
      --metrics 0.0.0.0:9400 --trusted-network --device cuda
    environment:
      CUDA_VISIBLE_DEVICES: ${SFBD_EVALUATOR_GPU:-${SFBD_DENOISER_GPU:-1}}
