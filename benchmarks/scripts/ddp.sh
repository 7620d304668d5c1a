#!/bin/sh
set -e
export OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo
torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 ddp_torchrun.py "$@"
echo "Training finished."
