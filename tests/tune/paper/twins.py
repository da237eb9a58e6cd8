"""The paper's maths in plain NumPy loops. Nothing here comes from the package."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def silu(x):
    return x * sigmoid(x)


def dense(layer, x):
    return x @ np.asarray(layer.weight, float) + np.asarray(layer.bias, float)


def gru(cell, history):
    memory = np.zeros(len(cell.of_memory.weight))
    for counters in history:
        (reset_x, update_x, new_x) = np.split(dense(cell.of_input, counters), 3)
        (reset_h, update_h, new_h) = np.split(dense(cell.of_memory, memory), 3)
        update = sigmoid(update_x + update_h)
        memory = (1 - update) * np.tanh(new_x + sigmoid(reset_x + reset_h) * new_h) + update * memory
    return memory


def network(weights, clock, static, history, positions):
    body, head = weights
    heads = [silu(dense(body.clock, clock)), silu(dense(body.static, static)), gru(body.counters, history)]
    state, knobs = silu(dense(body.merge, np.concatenate(heads))), silu(dense(head.knobs, positions))
    joined = np.concatenate([state, knobs]) @ np.vstack([body.join.weight, head.join]) + body.join.bias
    return dense(head.output, silu(joined))


def objective(members, clock, static, history, positions, beta):
    rewards = [network(member, clock, static, history, positions)[0] for member in members]
    return np.mean(rewards) - beta * np.std(rewards)


def nearest(points, queries, count):
    return np.array([np.argsort(((points - query) ** 2).sum(axis=1))[:count] for query in queries])


def log_probability(policy, context, low, high, chosen):
    hidden = silu(dense(policy.second, silu(dense(policy.first, context))))
    centres, scales = np.split(dense(policy.ordered, hidden), 2)
    total = 0.0
    for centre, scale, a, b in zip(centres, scales, low, high, strict=True):
        below = sigmoid((np.array([0, a, b, 1]) - 0.5 - 0.6 * np.tanh(centre)) / (0.004 + sigmoid(3 * scale - 1)))
        total += np.log((below[2] - below[1]) / (below[3] - below[0]))
    for layer, index in zip(policy.unordered, chosen, strict=True):
        odds = np.exp(dense(layer, hidden))
        total += np.log(odds[index] / odds.sum())
    return total


def estimates(weight, reward, ratio, predicted, planned):
    sums = dict.fromkeys(["weight", "ratio", "direct", "ips", "robust"], 0.0)
    for w, r, p, fitted, new in zip(weight, reward, ratio, predicted, planned, strict=True):
        sums["weight"] += w
        sums["ratio"] += w * p
        sums["direct"] += w * new
        sums["ips"] += w * p * r
        sums["robust"] += w * (new + p * (r - fitted))
    return {
        "direct": sums["direct"] / sums["weight"],
        "ips": sums["ips"] / sums["weight"],
        "self_normalised": sums["ips"] / sums["ratio"],
        "doubly_robust": sums["robust"] / sums["weight"],
    }
