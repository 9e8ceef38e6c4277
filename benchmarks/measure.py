"""Timing a function, and the most memory that its tensors take."""

import gc
import statistics
import time

import torch
from torch.profiler import ProfilerActivity, profile


def seconds(function, device, at_least=3.0):
    """The median of as many calls as fit the time. A call that takes longer than 20 s is not run twice."""

    def once():
        began = time.perf_counter()
        function()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - began

    if (first := once()) > 20:
        return first
    times = [once()]
    while sum(times) < at_least:
        times.append(once())
    return statistics.median(times)


def seconds_and_peak(function, device):
    """Also the peak, in GB, of the tensors that a call allocates. The frozen weights are not among them."""
    gc.collect()
    if device.type == "cuda":
        duration = seconds(function, device)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return duration, (torch.cuda.max_memory_allocated() - before) / 1e9
    # The profiled call is also the warm-up. The profiler's cost is lost in a long call, which is then the timing too.
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        began = time.perf_counter()
        function()
        duration = time.perf_counter() - began
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    sizes = torch.tensor([0, *(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))])
    return duration if duration > 20 else seconds(function, device), sizes.cumsum(0).max().item() / 1e9
