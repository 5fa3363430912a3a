"""Data-parallel training in several processes under torchrun.

In a single process, `replicate` and `gather` have no effect.
"""

import os

import torch
from torch import Tensor, distributed, nn


def rank() -> int:
    return int(os.environ.get("RANK", 0))


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def replicate(task: nn.Module, device: torch.device) -> nn.Module:
    """Wrap the task so that its gradients are averaged over all processes."""
    if world_size() == 1:
        return task
    if not distributed.is_initialized():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return nn.parallel.DistributedDataParallel(task)


def gather(tensor: Tensor) -> Tensor:
    """Concatenate the rows of all processes in rank order, for a loss that compares the members of a batch."""
    if not distributed.is_initialized():
        return tensor
    parts = [torch.empty_like(tensor) for _ in range(world_size())]
    distributed.all_gather(parts, tensor.detach().contiguous())
    if tensor.requires_grad:
        # Each process holds only its own rows' share of the gradient. The shares must add up, and
        # DistributedDataParallel averages them, so each is scaled by the number of processes.
        tensor = tensor.detach() + (tensor - tensor.detach()) * world_size()
    parts[rank()] = tensor
    return torch.cat(parts)
