"""What a model records of the data that it learned from, and what it inherits when it is fine-tuned."""

from collections.abc import Sequence

import numpy as np

from vlwm.data.corpus import Corpus
from vlwm.data.dataset import Dataset
from vlwm.data.split import Split, episode_keys, known_among, with_action_keys
from vlwm.errors import require
from vlwm.model.robot import Robot
from vlwm.model.world_model import Provenance, WorldModel


def robot_of(corpus: Corpus) -> Robot:
    views = [[cache.dataset for cache in caches] for caches in corpus.caches]
    return Robot(
        cameras=corpus.cameras,
        aspects=tuple(
            tuple(dict.fromkeys(x for v in own for x in (v.aspect, v.frame_shape[1] / v.frame_shape[0])))
            for own in views
        ),
        fps=corpus.fps,
        action_names=corpus.action_names,
        state_names=corpus.state_names,
        state_dim=0 if corpus.state is None else corpus.state.shape[1],
    )


def provenance_of(datasets: Sequence[Dataset], split: Split, parent: WorldModel | None) -> Provenance:
    old, first, keys = parent.provenance if parent else Provenance(), datasets[0], [*map(episode_keys, datasets)]
    test = np.setdiff1d(np.concatenate(keys), np.union1d(split.train, split.validation))
    tasks = {d.simulated.task for d in datasets if d.simulated} or {d.task for d in datasets if d.task}
    held_out = {"validation": split.validation, "test": test}
    return Provenance(
        task=min(tasks, default=None),
        look=first.look,
        train_keys=np.union1d(old.train_keys, with_action_keys(datasets, split.train)),
        validation_keys=np.union1d(old.validation_keys, with_action_keys(datasets, split.validation)),
        test_keys=np.union1d(old.test_keys, with_action_keys(datasets, test)),
        episodes=[
            {"data": data.path.name if data.path else data.name}
            | {part: " ".join(map(str, data.numbers[np.isin(own, chosen)])) for part, chosen in held_out.items()}
            for data, own in zip(datasets, keys, strict=True)
        ],
        scene=first.thumbnail(np.flatnonzero(np.isin(keys[0], split.train))),
    )


def inherited_split(datasets: Sequence[Dataset], split: Split, old: Provenance) -> Split:
    """Episodes that the earlier model knew keep their place; only new ones take theirs from `split`."""
    keys = np.concatenate([episode_keys(dataset) for dataset in datasets])
    known = [known_among(dataset, old.train_keys, old.validation_keys, old.test_keys) for dataset in datasets]
    trained, validation, test = (keys[np.concatenate(masks)] for masks in zip(*known, strict=True))
    require(
        len(old.test_keys) or not len(trained) or np.isin(keys, np.append(trained, validation)).all(),
        "The --init model does not list its test episodes, so they look like new ones. Give new episodes alone.",
    )
    new = np.setdiff1d(keys, np.concatenate([trained, validation, test]))
    return Split(
        *(
            np.union1d(np.intersect1d(own, new), kept)
            for own, kept in ((split.train, trained), (split.validation, validation))
        )
    )
