"""What hangsight and Flight Recorder add to the caller's CPU time for a PyTorch all_reduce."""

import statistics

from bench import heading, show
from turns import RECORDER_ENTRIES, Variant, added, take_turns, usual

ROUNDS = 60

PLAIN = Variant("the call itself, with nothing added")
CONTROL = Variant("added by nothing (the noise)")
RECORDER = Variant("added by Flight Recorder", {"TORCH_FR_BUFFER_SIZE": RECORDER_ENTRIES})
UNMARKED = Variant("added by hangsight, HANGSIGHT_GPU=off", {"HANGSIGHT_GPU": "off"}, True)
DEFAULT = Variant("added by hangsight, default settings", preloaded=True)


def run(bench):
    heading("The caller's CPU for a PyTorch all_reduce, 40 Python frames deep: 2 ranks, on fakegpu")
    others = [CONTROL, RECORDER, UNMARKED, DEFAULT]
    jobs = take_turns(bench, [PLAIN, *others], bench.runs(7), ROUNDS)
    goals = {UNMARKED: statistics.median(added(jobs[RECORDER], jobs[PLAIN])) / 5}
    show(PLAIN.label, usual(jobs[PLAIN]), "us")
    for variant in others:
        show(variant.label, added(jobs[variant], jobs[PLAIN]), "us", goals.get(variant))
