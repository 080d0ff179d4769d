#!/usr/bin/env bash
# The commands behind the bundled models and the scores in docs/results.md. Every step resumes.
#
# Usage, from the repository's root: DEMOS=pusht_cchi_v7_replay.zarr recipes/run.sh STEP [TASK ...]
# Steps, in order: data, bundled, scores, robustness, ablations, solvers; wild_data, wild; workbench, others, losses;
# robots, which takes g1, pusht or arm.
# Delete a folder of results/ to measure it anew.
set -euo pipefail
WORK=${WORK:-runs/recipes}
D=$WORK/data
SMALL=(--image-size 64 --frames block)
PAPER_SEARCH=(--candidates 300 --elites 30 --iterations 30)

data() {
    case $1 in
    tworoom)
        vlwm collect tworoom --frames none --episodes 3000 --out "$D/tworoom.h5"
        vlwm collect tworoom --frames none --episodes 1000 --seed 1 --out "$D/tworoom-trials.h5"
        ;;
    pusht)
        local replay=(vlwm collect pusht --frames none --demos "$DEMOS")
        "${replay[@]}" --episodes 190 --out "$D/human.h5"
        "${replay[@]}" --episodes 2850 --out "$D/replays.h5"
        "${replay[@]}" --episodes 3800 --seed 1 --pace 3 --out "$D/replays-fast.h5"
        vlwm collect pusht --frames none --episodes 7000 --seed 3 --pace 3 --out "$D/scripted-fast.h5"
        ;;
    cube)
        vlwm collect cube "${SMALL[@]}" --episodes 700 --seed 10 --out "$D/cube.h5"
        vlwm collect cube "${SMALL[@]}" --episodes 900 --seed 1 --pace 2 --out "$D/cube-fast.h5"
        local trials=(vlwm collect cube --image-size 64 --frames none --episodes 200)
        "${trials[@]}" --policy plan --seed 12 --out "$D/cube-trials-plan.h5"
        "${trials[@]}" --policy markov --seed 13 --out "$D/cube-trials-markov.h5"
        ;;
    esac
}

bundled() {
    local train=(vlwm train --out "$WORK/$1" "${PAPER_SEARCH[@]}")
    case $1 in
    tworoom) "${train[@]}" "$D/tworoom.h5" --perception-steps 2500 --prior-width 128 --guide-ratio 0.7 ;;
    pusht)
        "${train[@]}" "$D"/{replays,replays-fast,scripted-fast}.h5 --perception-steps 6000 --latent-dim 12 \
            --width 128 --heads 2 --mlp-dim 384 --prior-depth 4 --prior-width 256 --distance-depth 3 --steps 7000 --guide-ratio 1
        ;;
    cube) "${train[@]}" "$D"/cube{,-fast}.h5 --perception-steps 4000 --prior-width 192 --steps 3000 --guide-ratio 1.2 ;;
    esac
    python recipes/bundle.py "$WORK/$1" "$1"
}

# Sets TRIALS to the flags that choose a task's test trials, all from data at the usual pace.
trials() {
    case $1 in
    tworoom) TRIALS=(--data "$D/tworoom-trials.h5" --trials 300) ;;
    pusht) TRIALS=(--data "$D/human.h5" --trials 300) ;;
    cube) TRIALS=(--data "$D/cube-trials-plan.h5" --trials 200 --unsolved) ;;
    esac
}

scores() {
    trials "$1"
    vlwm eval "$1" "${TRIALS[@]}" --out "results/$1" --no-controls --planner guided random
    if [ "$1" = cube ]; then
        vlwm eval cube "${TRIALS[@]}" --data "$D/cube-trials-markov.h5" --out results/cube --no-controls
    fi
}

robustness() {
    trials "$1"
    local only=(darker brighter warm noise jpeg shift distractor 48px-nearest 84px-bilinear 480px-bicubic)
    python benchmarks/robustness.py "$1" "results/robustness/$1" "${TRIALS[@]}" --trials 200 --only unchanged "${only[@]}"
}

ablations() {
    trials "$1"
    python benchmarks/ablation.py guided "$1" "results/ablation/$1" "${TRIALS[@]}" --offsets 100
}

solvers() {
    trials "$1"
    python benchmarks/solvers.py "$1" "results/solvers/$1" "${TRIALS[@]}" --trials 200 --offsets 25 50
}

wild_data() {
    local collect=(vlwm collect "$1" --look wild "${SMALL[@]}")
    case $1 in
    tworoom) "${collect[@]}" --episodes 3000 --out "$D/wild-tworoom.h5" ;;
    pusht)
        "${collect[@]}" --demos "$DEMOS" --episodes 3800 --out "$D/wild-pusht-replays.h5"
        "${collect[@]}" --demos "$DEMOS" --episodes 3800 --seed 1 --pace 3 --out "$D/wild-pusht-replays-fast.h5"
        "${collect[@]}" --episodes 8000 --seed 3 --pace 3 --out "$D/wild-pusht-scripted-fast.h5"
        ;;
    cube) "${collect[@]}" --episodes 700 --seed 10 --out "$D/wild-cube.h5" ;;
    esac
}

# Default settings, but for the seed.
wild() {
    local files=("$D/wild-$1.h5") name=$1-${SEED:=0}
    if [ "$1" = pusht ]; then files=("$D"/wild-pusht-{replays,replays-fast,scripted-fast}.h5); fi
    vlwm train "${files[@]}" --out "$WORK/wild-$name" --seed "$SEED"
    trials "$1"
    vlwm eval "$WORK/wild-$name" "${TRIALS[@]}" --look wild --no-controls
    recipes/archive.sh "$WORK/wild-$name" "results/wild/$name"
}

workbench() {
    local vlwm=(python benchmarks/workbench.py)
    local collect=("${vlwm[@]}" collect pusht --look wild "${SMALL[@]}" --workers 1)
    "${collect[@]}" --demos "$DEMOS" --episodes 1140 --out "$D/workbench-replays.h5"
    "${collect[@]}" --demos "$DEMOS" --episodes 3800 --seed 1 --pace 3 --out "$D/workbench-replays-fast.h5"
    "${vlwm[@]}" train "$D"/workbench-replays{,-fast}.h5 --out "$WORK/workbench"
    trials pusht
    "${vlwm[@]}" eval "$WORK/workbench" "${TRIALS[@]}" --look wild --no-controls
    recipes/archive.sh "$WORK/workbench" results/wild/workbench
}

# Other encoders, on a small set of wild PushT.
others() {
    local data=$D/wild-pusht-small.h5
    vlwm collect pusht --look wild "${SMALL[@]}" --demos "$DEMOS" --episodes 1140 --out "$data"
    trials pusht
    for encoder in ${ENCODERS:-conv backbone}; do
        local size=64
        if [ "$encoder" = backbone ]; then size=70; fi
        vlwm train "$data" --out "$WORK/wild-$encoder" --encoder "$encoder" --image-size $size --steps 1200
        vlwm eval "$WORK/wild-$encoder" "${TRIALS[@]}" --look wild --no-controls --trials 200 --offsets 25 50
        recipes/archive.sh "$WORK/wild-$encoder" "results/wild/pusht-$encoder"
    done
}

losses() {
    python benchmarks/perception.py results/wild/losses.csv "$D/wild-pusht-small.h5" --perception-steps 1200
}

# The robots of docs/results.md. G1 names the folder of the G1-policy-train recordings.
robots() {
    case $1 in
    g1)
        vlwm train "$G1" --skip-broken --out "$WORK/g1"
        python benchmarks/recordings.py "$WORK/g1" results/robots/g1-bottle.json --joints 7 13 \
            --elsewhere "$D"/wild-{tworoom,pusht-replays,cube}.h5
        ;;
    pusht)
        python benchmarks/demonstrations.py "$DEMOS" "$WORK/demonstrations"
        recipes/archive.sh "$WORK/demonstrations" results/robots/pusht
        ;;
    arm)
        [ -d "$D/arm" ] || python benchmarks/arm.py record "$D/arm"
        vlwm train "$D/arm" --out "$WORK/arm"
        python benchmarks/arm_scores.py results/robots/arm-scores.jsonl "$WORK/arm"
        .venv-lerobot/bin/python benchmarks/arm_rollout.py "$WORK/arm" | grep '^{' >results/robots/arm-rollouts.jsonl
        ;;
    esac
}

step=$1
shift
for task in ${@:-tworoom pusht cube}; do "$step" "$task"; done
