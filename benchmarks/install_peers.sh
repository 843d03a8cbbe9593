#!/usr/bin/env bash
# Creates .peers, the environment in which the benchmarks run the libraries that tfrl is timed
# against. They stay apart from tfrl's own, which needs neither PyTorch nor JAX.
set -euo pipefail
cd "$(dirname "$0")/.."

python3 -m venv .peers
.peers/bin/pip install torch==2.13.0
.peers/bin/pip install stable-baselines3==2.9.2 sb3-contrib==2.9.2 sbx-rl==0.28.0 \
  rejax==0.1.3 "gymnax<1" gymnasium==1.4.0 mujoco imageio ale-py opencv-python-headless \
  supersuit==3.11.0 pettingzoo==1.28.0 mpe2==1.2.0 pygame-ce trl==1.20.0 peft==0.22.0 \
  Box2D==2.3.10 "rltools[mkl]==2.2.1"
