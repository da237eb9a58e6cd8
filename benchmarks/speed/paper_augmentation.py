"""Ten neighbours for a twin of every row of the paper's log, beside scikit-learn's exact search on a sample."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from benchmarks.paper.studies import PAPER_CELLS, study_of
from benchmarks.timing import compare, measure
from trimtab.sim import cells
from trimtab.tune.models.ensemble.augment import matching_space, uniform_settings
from trimtab.tune.models.ensemble.nearest import nearest_rows

SAMPLE = 4096


def main():
    study, rng = study_of(cells.simulate(PAPER_CELLS), held_out=1), np.random.default_rng(0)
    points = matching_space(study.flat, study.logged.positions[:, 0])
    queries = matching_space(study.flat, study.grid.encode(uniform_settings(study.grid, len(points), rng)))
    ours = measure(lambda: nearest_rows(points, study.logged.block, queries, 10, study.spec.method.recall, rng))

    sample, exact = rng.choice(len(queries), SAMPLE, replace=False), NearestNeighbors(n_neighbors=10).fit(points)
    peer = measure(lambda: exact.kneighbors(queries[sample], return_distance=False))
    recall = (ours.result[sample][:, :, None] == peer.result[:, None]).any(axis=1).mean()
    work = f"Augmentation, {len(points):,} rows of {points.shape[1]} features"
    compare(
        work, ours, f"scikit-learn (scaled from {SAMPLE:,})", peer.per(SAMPLE / len(queries)), f"recall {recall:.3f}"
    )


if __name__ == "__main__":
    main()
