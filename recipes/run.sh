#!/usr/bin/env bash
# The commands behind the bundled models and the scores in docs/results.md. Every step resumes.
#
# Usage, from the repository's root: DEMOS=pusht_cchi_v7_replay.zarr recipes/run.sh STEP [TASK ...]
# Steps, in order: data, bundled, scores, small, ablations. Delete a folder of results/ to measure it anew.
set -euo pipefail
WORK=${WORK:-runs/recipes}
D=$WORK/data
PAPER_SEARCH=(--candidates 300 --elites 30 --iterations 30)
QUICK_SEARCH=(--candidates 100 --elites 10 --iterations 10)
LARGER=(--width 128 --heads 2 --mlp-dim 512 --prior-depth 4 --distance-depth 3 "${PAPER_SEARCH[@]}")

data() {
    case $1 in
    tworoom)
        vlwm collect tworoom --frames none --episodes 3000 --out "$D/tworoom.h5"
        vlwm collect tworoom --frames none --episodes 1000 --seed 1 --out "$D/tworoom-trials.h5"
        ;;
    pusht)
        local replay=(vlwm collect pusht --frames none --demos "$DEMOS") script=(vlwm collect pusht --frames none)
        "${replay[@]}" --episodes 190 --out "$D/human.h5"
        "${replay[@]}" --episodes 3800 --out "$D/replays.h5"
        "${replay[@]}" --episodes 3800 --seed 1 --pace 3 --out "$D/replays-fast.h5"
        "${script[@]}" --episodes 4000 --seed 2 --out "$D/scripted.h5"
        "${script[@]}" --episodes 8000 --seed 3 --pace 3 --out "$D/scripted-fast.h5"
        "${replay[@]}" --episodes 1140 --out "$D/small-replays.h5"
        "${script[@]}" --episodes 2500 --seed 4 --out "$D/small-scripted.h5"
        "${script[@]}" --episodes 2500 --seed 4 --pace 3 --out "$D/small-scripted-fast.h5"
        ;;
    cube)
        local collect=(vlwm collect cube --image-size 64 --frames block)
        "${collect[@]}" --episodes 700 --out "$D/cube.h5"
        "${collect[@]}" --episodes 700 --seed 1 --pace 2 --out "$D/cube-fast.h5"
        "${collect[@]}" --episodes 1500 --seed 2 --pace 2 --out "$D/cube-fast2.h5"
        ;;
    esac
}

bundled() {
    local train=(vlwm train --preset cpu --out "$WORK/$1")
    case $1 in
    tworoom) "${train[@]}" "$D/tworoom.h5" --steps 6000 --guide-ratio 0.5 "${PAPER_SEARCH[@]}" ;;
    pusht)
        "${train[@]}" "$D"/{replays,replays-fast,scripted,scripted-fast}.h5 "${LARGER[@]}" \
            --latent-dim 16 --prior-width 320 --distance-width 160 --steps 15000 --guide-ratio 0.8
        ;;
    cube) "${train[@]}" "$D"/cube{,-fast,-fast2}.h5 "${LARGER[@]}" --prior-width 256 --steps 6000 --guide-ratio 1 ;;
    esac
    python recipes/bundle.py "$WORK/$1" "$1"
}

# Sets TRIALS to the flags that choose a task's test trials, all from data at the usual pace.
trials() {
    case $1 in
    tworoom) TRIALS=(--data "$D/tworoom-trials.h5" --trials 300) ;;
    pusht) TRIALS=(--data "$D/human.h5" --trials 300) ;;
    cube) TRIALS=(--data "$D/cube.h5" --trials 200 --unsolved) ;;
    esac
}

scores() {
    trials "$1"
    vlwm eval "$1" "${TRIALS[@]}" --out "results/$1" --planner guided p1 "${QUICK_SEARCH[@]}"
    if [ "$1" = pusht ]; then vlwm eval "$1" "${TRIALS[@]}" --out "results/$1" --budget 2x --no-controls; fi
}

# Trains the cpu preset with the given data and flags, and scores it.
variant() {
    local task=$1 name=$2
    shift 2
    vlwm train --preset cpu --out "$WORK/$task-$name" "$@"
    trials "$task"
    vlwm eval "$WORK/$task-$name" "${TRIALS[@]}" --out "results/small/$task-$name" --offsets 25 100 --no-controls
}

small() {
    case $1 in
    tworoom)
        variant tworoom lewm "$D/tworoom.h5" --method lewm --steps 6000 --guide-ratio 0.5
        return
        ;;
    pusht)
        local usual=("$D"/small-{replays,scripted}.h5) fast=("$D"/small-{replays,scripted-fast}.h5)
        variant pusht base "${fast[@]}"
        variant pusht lewm "${fast[@]}" --method lewm
        variant pusht one-mode "${fast[@]}" --modes 1
        variant pusht conv "${fast[@]}" --encoder conv
        for name in base conv; do vlwm probe "$WORK/pusht-$name" >"results/small/pusht-$name/probes.txt"; done
        ;;
    cube) local usual=("$D/cube.h5") ;;
    esac
    variant "$1" usual-pace "${usual[@]}"
    vlwm eval "$WORK/$1-usual-pace" "${TRIALS[@]}" --out "results/small/$1-usual-pace" --offsets 25 --planner p1
}

ablations() {
    trials "$1"
    python benchmarks/ablation.py guided "$1" "results/ablation/$1" "${TRIALS[@]}" --offsets 100
    if [ "$1" = pusht ]; then
        python benchmarks/ablation.py guided "$1" "results/ablation/$1" "${TRIALS[@]}" --offsets 25
    fi
    if [ "$1" != cube ]; then
        python benchmarks/ablation.py chunks "$1" "results/chunks/$1" "${TRIALS[@]}" --offsets 50 "${QUICK_SEARCH[@]}"
    fi
}

step=$1
shift
for task in ${@:-tworoom pusht cube}; do "$step" "$task"; done
