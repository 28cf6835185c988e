"""Train or fine-tune a network. Repeat the command to resume a run that was stopped."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from runtime.arguments import add_topic_argument, positive_float, positive_int, whole_number
from runtime.errors import run_command
from training.recipes import RECIPES


def main() -> None:
    import networks
    from training.data import split_scenes
    from training.loop import PRECISIONS, Run, train
    from training.processes import this_process
    from training.samples import validation_frames
    from training.scoring import before_and_after, closing_advice

    parser = argparse.ArgumentParser(prog="python -m training.train", description=__doc__)
    add = parser.add_argument
    add("--recipe", choices=RECIPES, default="starter")
    add("--out", type=Path, required=True, metavar="DIR", help="where checkpoints and curves go")
    add("--clean", type=Path, action="append", default=[], metavar="DIR|VIDEO", help="clean frames, to put weather on")
    add("--pairs", type=Path, action="append", default=[], nargs=2, metavar=("DEGRADED", "CLEAN"))
    add("--foggy", type=Path, action="append", default=[], metavar="DIR|VIDEO", help="real fog, with no ground truth")
    add("--class-maps", type=Path, metavar="DIR", help="of clean frames, numbered as CamVid's are; they give depth")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--init", metavar="CHECKPOINT", help="fine-tune this checkpoint, or 'starter'")
    start.add_argument("--network", choices=networks.PRESETS, help="train this network in place of the recipe's")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--epochs", type=positive_int)
    length.add_argument("--minutes", type=positive_float)
    add("--batch", type=positive_int, help="over all processes together")
    add("--crops", type=positive_int, nargs="+", metavar="SIDE")
    add("--learning-rate", type=positive_float)
    add("--seed", type=whole_number)
    add("--precision", choices=PRECISIONS, help="default: mixed on a GPU, fp32 on a CPU")
    add("--save-every", type=positive_int, default=Run.save_every, metavar="STEPS")
    add("--validate-every", type=positive_int, default=Run.validate_every, metavar="STEPS")
    add("--workers", type=whole_number, default=0, help="processes that prepare batches; default: none")
    add_topic_argument(parser)
    args = parser.parse_args()
    if not args.clean and not args.pairs:
        parser.error("give frames with --clean or --pairs")
    if args.crops and min(args.crops) < 16:
        parser.error("--crops must be at least 16")

    names = ("network", "epochs", "minutes", "batch", "crops", "learning_rate", "seed")
    recipe = replace(RECIPES[args.recipe], minutes=None) if args.epochs else RECIPES[args.recipe]
    overrides = {name: value for name, value in vars(args).items() if name in names and value is not None}
    recipe = replace(recipe, **overrides)
    scenes = split_scenes(args.clean, args.pairs, args.foggy, args.class_maps, recipe.stage is not None, args.topic)
    run = Run(recipe, scenes, args.out, args.init, args.precision, args.save_every, args.validate_every, args.workers)
    with this_process() as process:
        initial = run.first_network()[0]
        train(run)
    if process.leads:
        best = networks.load(args.out / "best.safetensors")
        first = initial.get_submodule(recipe.stage or "").to(process.device).eval()
        last = best.get_submodule(recipe.stage or "").to(process.device).eval()
        table, has_gained = before_and_after(first, last, lambda: validation_frames(scenes.validation, recipe.stage))
        print(table, closing_advice(args.out, has_gained), sep="\n")


if __name__ == "__main__":
    run_command(main)
