"""The reward network, its training and the search in eager PyTorch, with the same weights and sizes."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import silu


def tensor(array):
    return torch.from_numpy(np.array(array, np.float32))


def _linear(weight, bias=None):
    layer = nn.Linear(*weight.shape, bias=bias is not None)
    layer.weight.data = tensor(weight.T).contiguous()
    if bias is not None:
        layer.bias.data = tensor(bias)
    return layer


class Member(nn.Module):
    def __init__(self, network):
        super().__init__()
        body, head = network
        self.clock, self.static = _linear(*body.clock), _linear(*body.static)
        self.merge, self.join_state = _linear(*body.merge), _linear(*body.join)
        self.knobs, self.join_knobs, self.output = _linear(*head.knobs), _linear(head.join), _linear(*head.output)
        self.counters = nn.GRU(len(body.counters.of_input.weight), len(head.join), batch_first=True)
        for side, dense in zip(("ih", "hh"), body.counters, strict=True):
            getattr(self.counters, f"weight_{side}_l0").data = tensor(dense.weight.T).contiguous()
            getattr(self.counters, f"bias_{side}_l0").data = tensor(dense.bias)

    def encode(self, context):
        clock, static, history = map(torch.from_numpy, context)
        heads = [silu(self.clock(clock)), silu(self.static(static)), self.counters(history)[1][0]]
        return self.join_state(silu(self.merge(torch.cat(heads, dim=1))))

    def forward(self, context, positions):
        """A row and its twin share one encoding, as they do in Trimtab."""
        knobs = self.join_knobs(silu(self.knobs(torch.from_numpy(positions))))
        return self.output(silu(self.encode(context)[:, None] + knobs))[..., 0]


def train(network, training_set, rows, apart, steps, rate, rng):
    """Adam with a one-cycle schedule. Returns the least held-out loss."""
    member = Member(network)
    optimiser = torch.optim.Adam(member.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps, pct_start=0.1)
    least = np.inf
    for step in range(1, steps + 1):
        batch = training_set.batch(rows[rng.integers(len(rows), size=256)])
        loss = (member(batch.context, batch.positions) - torch.from_numpy(batch.outcomes[..., 0])).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 100 == 0:
            with torch.no_grad():
                errors = member(apart.context, apart.positions[:, :1]).numpy() - apart.outcomes[:, :1, 0]
            least = min(least, float(np.mean(errors**2)))
    return least


def search(members, heads, context, starts, low, high, steps, rate, beta, chunk):
    """Projected Adam through the heads alone, batched over members, starts and a chunk of cells.

    Returns each cell's best objective.
    """
    with torch.no_grad():
        states = torch.stack([member.encode(context) for member in members])
    first, join, last = map(tensor, (heads.knobs.weight, heads.join, heads.output.weight[..., :1]))
    first_bias, last_bias = tensor(heads.knobs.bias[:, None]), tensor(heads.output.bias[:, None, :1])

    def objective(state, positions):
        knobs = silu(torch.baddbmm(first_bias, positions.expand(len(members), -1, -1), first))
        rewards = torch.baddbmm(last_bias, silu(torch.baddbmm(state, knobs, join)), last)[..., 0]
        mean = rewards.mean(dim=0)
        return mean - beta * ((rewards - mean).square().mean(dim=0) + 1e-10).sqrt()

    best = []
    for begin in range(0, states.shape[1], chunk):
        cells = slice(begin, begin + chunk)
        state = states[:, cells].repeat(1, len(starts), 1)
        least, most = (tensor(limit[cells]).repeat(len(starts), 1) for limit in (low, high))
        positions = tensor(starts[:, cells]).flatten(0, 1).requires_grad_()
        optimiser = torch.optim.Adam([positions], betas=(0.7, 0.99), maximize=True, fused=True)
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = rate * (1 - step / steps)
            optimiser.zero_grad()
            objective(state, positions).sum().backward()
            optimiser.step()
            with torch.no_grad():
                positions.clamp_(least, most)
        with torch.no_grad():
            best.append(objective(state, positions).view(len(starts), -1).max(dim=0).values)
    return torch.cat(best).numpy()
