#!/usr/bin/env bash
# OGBench's visual tasks, from play data to scores in its own environments. Every command resumes.
# Usage: recipes/ogbench.sh [TASK ...]
# The defaults are the sizes behind docs/ogbench.md. The benchmark allows EPISODES=1000, and asks for TRIALS=50.
set -euo pipefail
WORK=${WORK:-runs/ogbench}

for task in ${@:-cube cube-double scene}; do
    case $task in
    cube) episodes=130 trials=20 own=(--slots 4 --latent-dim 16) ;;
    *) episodes=250 trials=5 own=(--reach 40) ;;
    esac
    data=$WORK/$task-${EPISODES:-$episodes}.h5 run=$WORK/$task-${EPISODES:-$episodes}-${STEPS:-1000}
    vlwm collect "$task" --policy play --image-size 64 --frames block --episodes "${EPISODES:-$episodes}" --out "$data"
    vlwm train "$data" --out "$run" --encoder parts "${own[@]}" --steps "${STEPS:-1000}" --guide-ratio 4 \
        --validation-share 0.04 --test-share 0.02 --prior-width 128 --modes 4 --lookahead 2 \
        --stray 1.5 --clock 4 --chance 1.3 --caution 3 --rounds 0
    vlwm eval "$run" --goals ogbench --trials "${TRIALS:-$trials}" --no-controls --out "results/ogbench/$task"
done
