"""Timing a function, and the most memory that its tensors take."""

import gc
import statistics
import time

import torch
from torch.profiler import ProfilerActivity, profile


def seconds(function, device, at_least=3.0):
    """The median of as many calls as fit the time."""
    times = []
    while sum(times) < at_least:
        began = time.perf_counter()
        function()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def peak_gb(function, device):
    """The peak of the tensors that a call allocates. The frozen weights are not among them."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        torch.cuda.synchronize()
        return (torch.cuda.max_memory_allocated() - before) / 1e9
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        function()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    sizes = torch.tensor([0, *(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))])
    return sizes.cumsum(0).max().item() / 1e9
