"""Training the default's graph network at the paper's size, beside eager PyTorch with sparse aggregation.

Only the descent is swapped, so both start from the same weights and take the same steps on the same batches.
PyTorch is timed with its members in turn and side by side, and the quicker counts.
"""

import os
import warnings
from functools import partial
from unittest.mock import patch

import jax
import numpy as np
import torch
from torch.nn.functional import huber_loss

from benchmarks.paper.studies import PAPER_CELLS
from benchmarks.timing import compare, measure
from trimtab import tune
from trimtab.parallel import run_all
from trimtab.sim import cells
from trimtab.tune.models.blend import network_training as training
from trimtab.tune.models.blend.inference import on_days


def forward(perceptron, hidden, context, added=None):
    for layer in perceptron.layers:
        both = hidden @ layer.by_input + (context @ layer.by_context)[:, None]
        level, gate = (both if added is None else both + added).chunk(2, dim=-1)
        hidden, added = torch.addcmul(level, level, gate.tanh()), None
    return hidden @ perceptron.readout


def batches(blocks, areas):
    """Each area's tensors, cut out beforehand, with its links in one sparse matrix and no padding in its halo."""
    for chosen, halo, links in zip(areas.blocks, areas.halo, areas.links, strict=True):
        heard = links.any(axis=(0, 1))
        matrix = torch.from_numpy(links[..., heard].swapaxes(0, 1).reshape(-1, heard.sum()))
        inputs, context, period, whitening, targets = (torch.from_numpy(part[chosen]) for part in blocks)
        senders = (torch.from_numpy(part[halo[heard]]).float() for part in (areas.inputs, areas.context))
        own = inputs.float(), context.float(), period.long(), whitening, targets.nan_to_num(), ~targets.isnan()
        yield torch.from_numpy(chosen), matrix.to_sparse_csr(), matrix.T.to_sparse_csr(), *senders, *own


class Aggregate(torch.autograd.Function):
    """PyTorch's own backward pass would transpose the links at every step."""

    @staticmethod
    def forward(context, links, transposed, messages):
        context.transposed = transposed
        return links @ messages

    @staticmethod
    def backward(context, gradient):
        return None, None, context.transposed @ gradient.contiguous()


def misfit(weights, batch, say):
    chosen, links, transposed, halo_inputs, halo_context, inputs, context, period, whitening, targets, known = batch
    sent = forward(weights.sender, halo_inputs, halo_context)
    heard = Aggregate.apply(links, transposed, sent.flatten(1)).view(len(chosen), -1, *sent.shape[1:])
    added = heard[torch.arange(len(chosen))[:, None], :, period].flatten(2) @ weights.by_heard
    errors = huber_loss(whitening @ forward(weights.receiver, inputs, context, added), targets, reduction="none")
    return ((errors * known).mean(dim=1) * say[chosen]).sum() / len(chosen)


def descend(cut, start, blocks, areas, turns, lesson):
    """The weights are views of one vector, so the lasso, Adam and the average are one operation each."""
    cut[:] = cut or batches(blocks, areas)
    leaves, shape = jax.tree.flatten(start)
    vector, sizes = torch.from_numpy(np.concatenate(leaves, axis=None)), [leaf.size for leaf in leaves]

    def views(flat):
        return shape.unflatten([part.view(leaf.shape) for part, leaf in zip(flat.split(sizes), leaves, strict=True)])

    lasso, average, say = torch.full_like(vector, lesson.lasso), vector.clone(), torch.from_numpy(lesson.say)
    views(lasso).sender.readout.zero_()
    weights = jax.tree.map(lambda part: part.detach().requires_grad_(), views(vector))
    parameters, optimiser = jax.tree.leaves(weights), torch.optim.Adam([vector], betas=(0.9, 0.99), fused=True)
    for turn, rate in zip(turns, training._RATE * np.minimum(1, np.linspace(2, 0.2, len(turns))), strict=True):
        gradients = torch.autograd.grad(misfit(weights, cut[turn], say), parameters)
        vector.grad = torch.cat([part.flatten() for part in gradients]).addcmul_(lasso, vector.sign())
        optimiser.param_groups[0]["lr"] = float(rate)
        optimiser.step()
        average.lerp_(vector, 1 / training._MEMORY)
    return jax.tree.map(torch.Tensor.numpy, views(average))


def held_out_error(network, contrasts):
    """Of the reward's contrasts, by the member that left each out, over that of predicting none."""
    predicted = on_days(network, contrasts.panel)[contrasts.day, contrasts.fold[:, None], :1]
    wanted = contrasts.whitening @ contrasts.targets[..., :1]
    return np.nansum((contrasts.whitening @ predicted - wanted) ** 2) / np.nansum(wanted**2)


def main():
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    world = cells.simulate(PAPER_CELLS, policy="habits", seed=1)
    with patch.object(training, "train_network", return_value=None) as stand_in:
        tune.fit(world.log, world.spec)
    train, contrasts = partial(training.train_network, *stand_in.call_args.args), stand_in.call_args.args[0]
    cold, warm = measure(train), measure(train)

    torch.optim.Adam([torch.zeros(1)]).step()  # PyTorch imports much of itself at the first step
    with patch.object(training, "_descend", partial(descend, [])):
        torch.set_num_threads(os.process_cpu_count())
        with patch.object(training, "side_by_side", run_all):
            in_turn = measure(train)
        torch.set_num_threads(1)
        peer = min(in_turn, measure(train), key=lambda timing: timing.seconds)
    errors = "held-out error {:.4f} and {:.4f}".format(*(held_out_error(one.result, contrasts) for one in (warm, peer)))
    compare("The graph network, compiling included", cold, "PyTorch", peer, errors)
    compare("The graph network, compiled", warm, "PyTorch", peer, errors)


if __name__ == "__main__":
    main()
