"""Clusters of images that look like shots of one thing."""

import numpy as np

from shuffleformer.study.neighbours import nearest

# Least cosines between features that are standardised, with their class's mean taken out.
TIGHT, LOOSE = 0.7, 0.6
NEIGHBOURS = 8
LARGEST_SHARE, LARGEST_ALLOWED = 1 / 4, 6  # of its class, so that each keeps some clusters; and in any case


def look_alikes(features: np.ndarray, strata: np.ndarray, least_cosine: float) -> np.ndarray:
    """For each image, a member of its cluster. Single linkage within each class, which also follows a clip."""
    standardised, clusters = features / features.std(0).clip(min=1e-6), np.arange(len(features))
    for members in (np.flatnonzero(strata == stratum) for stratum in np.unique(strata)):
        own = standardised[members] - standardised[members].mean(0)
        largest = min(max(LARGEST_SHARE * len(members), LARGEST_ALLOWED), len(members) - 1)
        clusters[members] = members[_link(own, least_cosine, largest)]
    return clusters


def _link(vectors: np.ndarray, least_cosine: float, largest: float) -> np.ndarray:
    neighbours, clusters = nearest(vectors, NEIGHBOURS), np.arange(len(vectors))
    members = {i: [i] for i in range(len(vectors))}
    ones, ranks = np.nonzero(neighbours.cosines >= least_cosine)
    for pair in np.argsort(-neighbours.cosines[ones, ranks], kind="stable"):
        ends = clusters[[ones[pair], neighbours.positions[ones[pair], ranks[pair]]]].tolist()
        small, large = sorted(ends, key=lambda cluster: len(members[cluster]))
        if small != large and len(members[small]) + len(members[large]) <= largest:
            clusters[members[small]] = large
            members[large] += members.pop(small)
    return clusters
