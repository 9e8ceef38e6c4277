"""From the arguments of `vlprompt run` to jobs, in CoOp's folders."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from vlprompt import plugins
from vlprompt.config import merging, quirks
from vlprompt.config.files import find_config, lineage, read_config, whole_text
from vlprompt.config.protocols import DATASETS, FEW_SHOTS, SHOTS, SOURCE, TRANSFER, recipes_of
from vlprompt.config.recipes import DEFAULT_RECIPE, Recipes, require_configs, shipped_recipes
from vlprompt.config.schema import CORE, Settings, differing
from vlprompt.data.dataset import Options
from vlprompt.data.registry import find_dataset, lookup_dataset, open_dataset
from vlprompt.engine.command import no_recipe
from vlprompt.engine.idle import idle_settings
from vlprompt.engine.model import decisive_settings
from vlprompt.engine.registry import all_defaults, find_method, methods
from vlprompt.engine.tasks import Library
from vlprompt.errors import Problems, Refusal, require, unknown
from vlprompt.files import digest, user_path
from vlprompt.sweeps.jobs import Command, Job
from vlprompt.sweeps.places import beside_earlier_releases, own_dataset_label

SET_BY_PROTOCOL = {
    **{"SEED": "--seeds", "DATASET.NUM_SHOTS": "--shots", "DATASET.NAME": "--datasets", "DATASET.ROOT": "--root"},
    **{"TRAINER.NAME": "--trainers", "OUTPUT_DIR": "--output"},
    **dict.fromkeys(("DATASET.SUBSAMPLE_CLASSES", "TEST.NO_TEST", "RESUME"), "`vlprompt train`"),
    **dict.fromkeys((key for key in CORE if key.startswith("RUN.")), "`vlprompt train`"),
}
PATHS = ("MODEL.BACKBONE.NAME", "MODEL.INIT_WEIGHTS", "DATASET.SHOTS_FILE", "DATASET.DESCRIPTIONS")
READING = ("DATASET.FOLDER", "DATASET.LAYOUT", "DATASET.LABEL_COLUMN", "DATASET.SHOTS_FILE")


@dataclass(frozen=True)
class Setup:
    """How one trainer is configured for one training set."""

    trainer: str
    file: Path
    overrides: Settings
    shots: int
    name: str  # the {cfg} of CoOp's folders
    ablation: str


class Planner:
    def __init__(self, args: argparse.Namespace, problems: Problems, library: Library) -> None:
        require(args.root or args.data, "Give the folder that holds the datasets: --root DATA.")
        require(not (args.entry and args.include), "With --entry, have the host's train.py import your file.")
        plugins.include(args.include)
        self.args, self.problems, self.library, self.defaults = args, problems, library, all_defaults()
        self.root, self.output = user_path(args.root or args.data), user_path(args.output)
        self.entry = user_path(args.entry) if args.entry else None
        require(not self.entry or self.entry.is_file(), f"--entry {self.entry} is not a file.")
        folders = [self.entry.parent / "configs"] if self.entry else []
        self.recipes = Recipes(folders + ([require_configs(user_path(args.configs))] if args.configs else []))
        self.opts: Settings = {}
        self._idle: dict[str, str] = {}  # the options that some run does not act on, with the reason
        self._used: set[str] = set()
        self._files: dict[str, Path] = {}  # of the datasets that were given by their configs' paths

    def _checked(self, options: Settings) -> Settings:
        kept = {}
        for key, value in options.items():
            with self.problems.noted():
                require(key not in SET_BY_PROTOCOL, f"Set {key} with {SET_BY_PROTOCOL.get(key)}, not in --opts.")
                if not self.entry or key in self.defaults:  # a host has keys of its own
                    merging.merge(self.defaults, {key: value})
                kept[key] = str(user_path(value)) if key in PATHS and value and user_path(value).exists() else value
        return kept

    def jobs(self, below: Settings | None = None, above: Settings | None = None) -> list[Job]:
        """With options `below` and `above` the user's."""
        args, self.opts = self.args, self._checked((below or {}) | merging.from_pairs(self.args.opts) | (above or {}))
        require(not args.source or args.protocol in TRANSFER, "--source is for cross-dataset and domain-gen.")
        require(min(args.seeds) >= (1 if self.entry else 0), "Seeds start at 0, or at 1 with --entry: hosts ignore 0.")
        require(not args.ablations or args.protocol == "ablations", "--ablations is for the ablations protocol.")
        datasets = self._named(args.datasets or DATASETS[args.protocol], self._dataset_key)
        shots = dict.fromkeys(args.shots or (FEW_SHOTS if args.protocol == "few-shot" else [SHOTS]))
        jobs: list[Job] = []
        for trainer in self._named(args.trainers, self._trainer_name):
            with self.problems.noted(trainer):
                counts = shots if self._learns(trainer) else [SHOTS]
                jobs += [job for count in counts for job in self._of_trainer(trainer, datasets, count)]
        return jobs

    def note_idle_options(self) -> None:
        for key in self._idle.keys() - self._used:
            with self.problems.noted():
                raise Refusal(f"{key} would have no effect on any of these runs: {self._idle[key]}. Leave it out.")

    def _named(self, names: Sequence[str], resolve: Callable[[str], str]) -> list[str]:
        found = []
        for name in names:
            with self.problems.noted():
                found.append(resolve(name))
        return list(dict.fromkeys(found))

    def _dataset_key(self, name: str) -> str:
        if name.endswith((".yaml", ".yml")):
            path = find_config(name)
            require(self._files.setdefault(path.stem, path) == path, f"Two datasets' configs are called {path.name}.")
            return path.stem
        if lookup_dataset(name):
            return find_dataset(name).key
        if not self.recipes.path(f"datasets/{name}.yaml"):
            open_dataset(name, self.root, Options())
        return name

    def _trainer_name(self, name: str) -> str:
        own = self.entry and name not in methods() and self.recipes.path(f"trainers/{name}/{DEFAULT_RECIPE}.yaml")
        return name if own or (self.entry and self.recipes.rules(name)) else find_method(name).__name__

    def _learns(self, trainer: str) -> bool:
        return trainer not in methods() or methods()[trainer].learns

    def _of_trainer(self, trainer: str, datasets: list[str], shots: int) -> Iterator[Job]:
        protocol, seeds = self.args.protocol, dict.fromkeys(self.args.seeds)
        if protocol in TRANSFER:
            source = self._dataset_key(self.args.source or SOURCE)
            setup, targets = self._setup(trainer, SOURCE, shots), [key for key in datasets if key != source]
            yield from self._all_classes(setup, source, seeds, targets)
            return
        variants = [""]
        if protocol == "ablations":
            having = [name for name in methods() if self.recipes.ablations(name)]
            require(self.recipes.ablations(trainer), f"It has no ablations. {' and '.join(having)} have.")
            known = [name for each in {*having, trainer} for name in self.recipes.ablations(each)]
            if stray := [name for name in self.args.ablations or [] if name not in known]:
                raise unknown("ablation", stray[0], known)
            variants += [name for name in self.recipes.ablations(trainer) if name in (self.args.ablations or known)]
            if not self.args.datasets:
                datasets = self.recipes.table("ablations.yaml").get(trainer, {}).get("datasets", datasets)
        for key, variant in product(datasets, variants):
            setup = self._setup(trainer, key, shots, variant)
            yield from (
                self._all_classes(setup, key, seeds, []) if protocol == "few-shot" else self._halves(setup, key, seeds)
            )

    def _setup(self, trainer: str, dataset: str, shots: int, ablation: str = "") -> Setup:
        recipe = self.recipes.recipe(trainer, recipes_of(self.args.protocol), dataset, shots)
        file, theirs = self.recipes.path(recipe.file), self.recipes.read(recipe.file)
        if file is None or theirs is None:
            raise Refusal(no_recipe(trainer, f"Put {recipe.file} in a folder that you give as --configs"))
        # A host's file of the same name may leave to its scripts what our file sets, such as a loss's weight.
        named = {*map(quirks.canonical, theirs)}
        ours = {k: v for k, v in (shipped_recipes().read(recipe.file) or {}).items() if k.startswith("TRAINER.")}
        lacking = {key: value for key, value in ours.items() if quirks.canonical(key) not in named}
        changes = self.recipes.ablations(trainer)[ablation] if ablation else {}
        plain = lacking | recipe.overrides | changes
        overrides = plain | self.opts | {key: value for key, value in changes.items() if key.startswith("TRAINER.")}
        # Overrides that change the result get folders of their own, so that one output tree holds many settings.
        before, after = (self._merged(trainer, theirs, layer) for layer in (plain, overrides))
        if trainer in methods():
            overrides = overrides if self.entry else self._effective(trainer, overrides, after)
            before, after = (decisive_settings(each) | {key: each[key] for key in READING} for each in (before, after))
        altered = {key: after[key] for key in differing(before, after)}
        altered |= {key: value for key, value in self.opts.items() if quirks.canonical(key) not in self.defaults}
        name = "_".join(filter(None, (file.stem, ablation, digest(altered)[:6] if altered else "")))
        return Setup(trainer, file, overrides, shots, name, ablation)

    def _effective(self, trainer: str, overrides: Settings, settings: Settings) -> Settings:
        """Without what this run does not act on. An option may be meant for the sweep's other runs."""
        idle = idle_settings(methods()[trainer], settings)
        dropped = {key: idle[quirks.canonical(key)] for key in overrides if quirks.canonical(key) in idle}
        given = {key for key in self.opts if settings[quirks.canonical(key)] != self.defaults[quirks.canonical(key)]}
        self._idle |= {key: reason for key, reason in dropped.items() if key in given}
        self._used |= self.opts.keys() - dropped.keys()
        return {key: value for key, value in overrides.items() if key not in dropped}

    def _merged(self, trainer: str, *layers: Settings) -> Settings:
        if self.entry:
            layers = tuple({k: v for k, v in layer.items() if quirks.canonical(k) in self.defaults} for layer in layers)
        return merging.merge(self.defaults, *layers) | {"TRAINER.NAME": trainer}

    def _dataset(self, key: str) -> tuple[str, Settings]:
        """The argument of --dataset-config-file, and what it sets."""
        path = self._files.get(key) or self.recipes.path(f"datasets/{key}.yaml")
        return (str(path), read_config(path)) if path else (key, {"DATASET.NAME": repr(key)})

    def _label(self, setup: Setup, key: str) -> str:
        """A dataset's name in paths. The user's own images go by their folder, since there may be several."""
        name = f"folder_{self.root.name}" if key == "folder" else key
        settings = self._merged(setup.trainer, self._dataset(key)[1], setup.overrides) | {
            "DATASET.ROOT": str(self.root)
        }
        known = lookup_dataset(settings["DATASET.NAME"])
        if not self.entry and (not known or known.own):
            with suppress(Refusal):  # the checks name it
                return own_dataset_label(self.output, name, settings, self.library)
        return name

    def _folder_part(self, setup: Setup, part: str) -> str:
        """What the authors' scripts add to a run's path."""
        pattern = self.recipes.rules(setup.trainer).get("folders", {}).get(part)
        if not pattern or self.recipes.owner(setup.trainer) != setup.trainer:
            return ""
        settings = self._merged(setup.trainer, read_config(setup.file), setup.overrides)
        return str(pattern.format_map(merging.nest(settings)["TRAINER"][find_method(setup.trainer).namespace]))

    def _beside(self, setup: Setup, folder: Path) -> str:
        protocol = recipes_of(self.args.protocol)
        return beside_earlier_releases(self.output / folder, setup.trainer, protocol, setup.ablation, self.recipes)

    def _halves(self, setup: Setup, key: str, seeds: Iterable[int]) -> Iterator[Job]:
        above = Path(self._label(setup, key), f"shots_{setup.shots}{self._folder_part(setup, 'shots')}", setup.trainer)
        name = setup.name + self._beside(setup, "base2new/train_base" / above / setup.name)
        for seed in seeds:
            tail = above / name / f"seed{seed}"
            base = self._step(setup, key, seed, "base", "base2new/train_base" / tail)
            new = self._step(setup, key, seed, "new", "base2new/test_new" / tail, base)
            yield self._job(setup, "base2new" / tail, base, new)

    def _all_classes(self, setup: Setup, key: str, seeds: Iterable[int], targets: list[str]) -> Iterator[Job]:
        label = self._label(setup, key)
        middle = Path(setup.trainer, f"{setup.name}_{setup.shots}shots", self._folder_part(setup, "all"))
        middle = middle.with_name(middle.name + self._beside(setup, label / middle))
        top = Path("evaluation", "" if key == SOURCE else f"from_{label}")
        for seed in seeds:
            source = self._step(setup, key, seed, "all", label / middle / f"seed{seed}")
            folders = {target: top / middle / self._label(setup, target) / f"seed{seed}" for target in targets}
            tests = [self._step(setup, target, seed, "all", folder, source) for target, folder in folders.items()]
            yield self._job(setup, label / middle / f"seed{seed}", source, *tests)

    def _readable(self, file: Path) -> tuple[Path, str]:
        """Where a job's train.py finds a recipe, and the text to write there if a host needs it whole."""
        if not self.entry or len(lineage(file)) == 1:
            return file, ""
        text = whole_text(file)
        return self.output / "logs/configs" / digest(text)[:8] / file.name, text

    def _job(self, setup: Setup, name: Path, *steps: Command) -> Job:
        log, written = self.output / "logs" / f"{'-'.join(name.parts)}.log", self._readable(setup.file)
        return Job(name.as_posix(), list(steps), log, self.entry, (written,) if written[1] else (), setup.trainer)

    def _step(
        self, setup: Setup, key: str, seed: int, classes: str, output: Path, model: Command | None = None
    ) -> Command:
        (dataset, of_dataset), output, learns = self._dataset(key), self.output / output, self._learns(setup.trainer)
        pairs = setup.overrides | {"DATASET.NUM_SHOTS": setup.shots, "DATASET.SUBSAMPLE_CLASSES": classes}
        pairs |= {"RUN.ABLATION": setup.ablation} if setup.ablation else {}
        # A learner's transfers follow from what it was trained on. A host's own trainer may not know the key.
        if model and not learns and self.args.protocol in TRANSFER and (not self.entry or self._plugged_in()):
            pairs["RUN.PROTOCOL"] = self.args.protocol
        layers = of_dataset, read_config(setup.file), pairs
        settings = self._merged(setup.trainer, *layers)
        settings |= {"SEED": seed, "DATASET.ROOT": str(self.root), "OUTPUT_DIR": str(output)}
        words: list[object] = [word for path in self.args.include for word in ("--include", user_path(path))]
        words += ["--root", self.root, "--seed", seed, "--trainer", setup.trainer, "--output-dir", output]
        words += ["--dataset-config-file", dataset, "--config-file", self._readable(setup.file)[0]]
        if model or not learns:
            words.append("--eval-only")
        if model and learns:
            words += ["--model-dir", model.output]
            if (
                self.entry
                and settings["TEST.FINAL_MODEL"] == "last_step"
                and settings["OPTIM.MAX_EPOCH"] > 0
                and not self._is_fitted(setup)
            ):  # a host's own trainer needs telling
                words += ["--load-epoch", settings["OPTIM.MAX_EPOCH"]]
        for name, value in pairs.items():  # converted, since a host's yacs refuses 10 for a float
            converted = settings.get(name) if not quirks.alias(name) else None
            as_text = json.dumps(converted) if name == "DATASET.TEMPLATE" and isinstance(converted, list) else converted
            words += [name, value if converted is None else repr(as_text)]
        given = {name: settings.get(name, value) for layer in layers for name, value in layer.items()}
        trained = model.output if model and learns else None
        return Command([str(word) for word in words], output, learns and not model, settings, given, trained)

    def _is_fitted(self, setup: Setup) -> bool:
        return setup.trainer in methods() and methods()[setup.trainer].class_specific

    def _plugged_in(self) -> bool:
        return self.entry is not None and b"vlprompt" in self.entry.read_bytes()
