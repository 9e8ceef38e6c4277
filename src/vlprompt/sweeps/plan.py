"""From the arguments of `vlprompt run` to jobs, in CoOp's folders."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

from vlprompt.config import merging, recipes
from vlprompt.config.protocols import DATASETS, FEW_SHOTS, SHOTS, SOURCE, TRANSFER
from vlprompt.config.schema import WORDS, WORDS_ALIAS, Settings, differing
from vlprompt.engine.model import decisive_settings
from vlprompt.engine.registry import all_defaults, find_dataset, find_method, lookup_dataset, methods
from vlprompt.errors import Refusal, require, unknown
from vlprompt.files import digest, user_path
from vlprompt.sweeps.jobs import Job, Step

SET_BY_PROTOCOL = {
    **{
        "SEED": "--seeds",
        "DATASET.NUM_SHOTS": "--shots",
        "DATASET.NAME": "--datasets",
        "DATASET.ROOT": "--root",
    },
    **{"TRAINER.NAME": "--trainers", "OUTPUT_DIR": "--output"},
    **dict.fromkeys(("DATASET.SUBSAMPLE_CLASSES", "TEST.NO_TEST", "RESUME"), "`vlprompt train`"),
}


class Problems(dict[str, None]):
    """Refusals, collected in order so that all can be reported at once."""

    @contextmanager
    def noted(self, subject: str = "") -> Iterator[None]:
        try:
            yield
        except (Refusal, OSError) as error:
            self[f"{subject}: {error}" if subject else str(error)] = None

    def refuse(self) -> None:
        require(not self, "\n- ".join(["Nothing was started. To mend:", *self]))


@dataclass(frozen=True)
class Setup:
    """How one trainer is configured for one training set."""

    trainer: str
    file: Path
    overrides: Settings
    shots: int
    name: str  # the {cfg} of CoOp's folders


class Planner:
    def __init__(self, args: argparse.Namespace, problems: Problems) -> None:
        require(args.root or args.data, "Give the folder that holds the datasets: --root DATA.")
        self.args, self.problems, self.defaults = args, problems, all_defaults()
        self.root, self.output = user_path(args.root or args.data), user_path(args.output)
        self.entry = user_path(args.entry) if args.entry else None
        require(not self.entry or self.entry.is_file(), f"--entry {self.entry} is not a file.")
        self.folders = [self.entry.parent / "configs"] if self.entry else []
        self.folders += [user_path(args.configs)] if args.configs else []
        self._read = cache(merging.from_file)
        self.opts: Settings = {}
        for key, value in merging.from_pairs(args.opts).items():
            with problems.noted():
                require(key not in SET_BY_PROTOCOL, f"Set {key} with {SET_BY_PROTOCOL.get(key)}, not in --opts.")
                if not self.entry or key in self.defaults:  # a host has keys of its own
                    merging.merge(self.defaults, {key: value})
                is_file = key.startswith("MODEL.") and user_path(value).is_file()
                self.opts[key] = str(user_path(value)) if is_file else value

    def jobs(self) -> list[Job]:
        args = self.args
        require(
            min(args.seeds) >= (1 if self.entry else 0),
            "Seeds start at 0, or at 1 with --entry: hosts ignore 0.",
        )
        datasets = self._named(args.datasets or DATASETS[args.protocol], self._dataset_key)
        shots = dict.fromkeys(args.shots or (FEW_SHOTS if args.protocol == "few-shot" else [SHOTS]))
        jobs: list[Job] = []
        for trainer in self._named(args.trainers, self._trainer_name):
            with self.problems.noted(trainer):
                counts = shots if self._learns(trainer) else [SHOTS]
                jobs += [job for count in counts for job in self._of_trainer(trainer, datasets, count)]
        return jobs

    def _named(self, names: Sequence[str], resolve: Callable[[str], str]) -> list[str]:
        found = []
        for name in names:
            with self.problems.noted():
                found.append(resolve(name))
        return list(dict.fromkeys(found))

    def _dataset_key(self, name: str) -> str:
        own = not lookup_dataset(name) and self._file(f"datasets/{name}.yaml").is_file()
        return name if own else find_dataset(name).key

    def _trainer_name(self, name: str) -> str:
        own = self.entry and name not in methods() and self._file(f"trainers/{name}/vit_b16.yaml").is_file()
        return name if own else find_method(name).__name__

    def _learns(self, trainer: str) -> bool:
        return trainer not in methods() or methods()[trainer].learns

    def _file(self, relative: str) -> Path:
        theirs = (folder / relative for folder in self.folders if (folder / relative).is_file())
        return next(theirs, recipes.shipped("configs") / relative)

    def _of_trainer(self, trainer: str, datasets: list[str], shots: int) -> Iterator[Job]:
        protocol, seeds = self.args.protocol, self.args.seeds
        if protocol in TRANSFER:
            setup = self._setup(trainer, "transfer", SOURCE, shots)
            targets = [key for key in datasets if key != SOURCE]
            yield from (self._all_classes(setup, SOURCE, seed, targets) for seed in dict.fromkeys(seeds))
            return
        variants = [""]
        if protocol == "ablations":
            require(recipes.ablations(trainer), "It has no ablations. EvoPrompt and MMTP have.")
            known = [name for each in recipes.index("ablations") for name in recipes.ablations(each)]
            if stray := [name for name in self.args.ablations or [] if name not in known]:
                raise unknown("ablation", stray[0], known)
            variants += [name for name in recipes.ablations(trainer) if name in (self.args.ablations or known)]
            datasets = datasets if self.args.datasets else recipes.index("ablations")[trainer].get("datasets", datasets)
        for key, variant in product(datasets, variants):
            setup = self._setup(trainer, "few-shot" if protocol == "few-shot" else "base2new", key, shots, variant)
            for seed in dict.fromkeys(seeds):
                yield (
                    self._all_classes(setup, key, seed, [])
                    if protocol == "few-shot"
                    else self._halves(setup, key, seed)
                )

    def _setup(self, trainer: str, protocol: str, dataset: str, shots: int, ablation: str = "") -> Setup:
        recipe = recipes.recipe_for(trainer, protocol, dataset, shots)
        file = self._file(f"trainers/{trainer}/{recipe.path.name}")
        # A host's file of the same name may leave to its scripts what our file sets, as KgCoOp's does its weight.
        ours, theirs = self._read(recipe.path) if recipe.path.is_file() else {}, self._read(file)
        lacking = {k: v for k, v in ours.items() if not {k, k.replace(WORDS_ALIAS, WORDS)} & theirs.keys()}
        changes = recipes.ablations(trainer)[ablation] if ablation else {}
        plain = (
            {key: value for key, value in lacking.items() if key.startswith("TRAINER.")} | recipe.overrides | changes
        )
        overrides = plain | self.opts | {key: value for key, value in changes.items() if key.startswith("TRAINER.")}
        # Overrides that change the result get folders of their own, so that one output tree holds many settings.
        before, after = (self._merged(trainer, theirs, layer) for layer in (plain, overrides))
        if trainer in methods():
            before, after = decisive_settings(before), decisive_settings(after)
        altered = {key: after[key] for key in differing(before, after)}
        altered |= {
            key: value for key, value in self.opts.items() if key.replace(WORDS_ALIAS, WORDS) not in self.defaults
        }
        name = "_".join(filter(None, (file.stem, ablation, digest(altered)[:6] if altered else "")))
        return Setup(trainer, file, overrides, shots, name)

    def _merged(self, trainer: str, *layers: Settings) -> Settings:
        if self.entry:
            layers = tuple(
                {k: v for k, v in layer.items() if k.replace(WORDS_ALIAS, WORDS) in self.defaults} for layer in layers
            )
        return merging.merge(self.defaults, *layers) | {"TRAINER.NAME": trainer}

    def _label(self, key: str) -> str:
        """A dataset's name in paths. The user's own images go by their folder, since there may be several."""
        return f"folder_{self.root.name}" if key == "folder" else key

    def _halves(self, setup: Setup, key: str, seed: int) -> Job:
        shots = f"shots_{setup.shots}"
        if setup.trainer == "KgCoOp":
            shots += f"_{self._merged(setup.trainer, self._read(setup.file), setup.overrides)['TRAINER.COOP.W']}"
        tail = Path(self._label(key), shots, setup.trainer, setup.name, f"seed{seed}")
        base = self._step(setup, key, seed, "base", "base2new/train_base" / tail)
        return self._job("base2new" / tail, base, self._step(setup, key, seed, "new", "base2new/test_new" / tail, base))

    def _all_classes(self, setup: Setup, key: str, seed: int, targets: list[str]) -> Job:
        middle = Path(setup.trainer, f"{setup.name}_{setup.shots}shots")
        if setup.trainer == "CoOp":
            coop = merging.nest(self._merged("CoOp", self._read(setup.file), setup.overrides))["TRAINER"]["COOP"]
            middle /= f"nctx{coop['N_CTX']}_csc{coop['CSC']}_ctp{coop['CLASS_TOKEN_POSITION']}"
        tail = self._label(key) / middle / f"seed{seed}"
        source = self._step(setup, key, seed, "all", tail)
        tests = [self._step(setup, t, seed, "all", "evaluation" / middle / t / f"seed{seed}", source) for t in targets]
        return self._job(tail, source, *tests)

    def _job(self, name: Path, *steps: Step) -> Job:
        return Job(name.as_posix(), list(steps), self.output / "logs" / f"{'-'.join(name.parts)}.log", self.entry)

    def _step(self, setup: Setup, key: str, seed: int, classes: str, output: Path, model: Step | None = None) -> Step:
        dataset, output = self._file(f"datasets/{key}.yaml"), self.output / output
        pairs = setup.overrides | {"DATASET.NUM_SHOTS": setup.shots, "DATASET.SUBSAMPLE_CLASSES": classes}
        settings = self._merged(setup.trainer, self._read(dataset), self._read(setup.file), pairs)
        settings |= {"SEED": seed, "DATASET.ROOT": str(self.root), "OUTPUT_DIR": str(output)}
        words = ["--root", self.root, "--seed", seed, "--trainer", setup.trainer, "--output-dir", output]
        words += ["--dataset-config-file", dataset, "--config-file", setup.file]
        learns = self._learns(setup.trainer)
        if model or not learns:
            words.append("--eval-only")
        if model and learns:
            words += ["--model-dir", model.output]
            if self.entry and settings["TEST.FINAL_MODEL"] == "last_step":  # a host's own trainer needs telling
                words += ["--load-epoch", settings["OPTIM.MAX_EPOCH"]]
        for name, value in pairs.items():  # converted, since a host's yacs refuses 10 for a float
            words += [name, repr(settings[name]) if name in settings and not name.endswith(WORDS) else value]
        return Step([str(word) for word in words], output, learns and not model, settings)
