"""Clusters of images that look like shots of one thing."""

from collections import Counter

import numpy as np

from shuffleformer.study.neighbours import nearest

# Least cosines between features that are standardised, with their class's mean taken out.
TIGHT, LOOSE = 0.7, 0.6
NEIGHBOURS = 8
LARGEST_SHARE, LARGEST_ALLOWED = 1 / 4, 6  # of each class, so that each keeps some clusters; and in any case
# A clip's frames are this close. A long chain of weaker links is a kind of image, which training must not lose.
FRAMES, LONGEST_WEAK_CHAIN = 0.85, 30


def look_alikes(features: np.ndarray, strata: np.ndarray, least_cosine: float) -> np.ndarray:
    """For each image, a member of its cluster. Single linkage, which also follows a clip.

    Clusters cross classes. A look that was held out of one class alone would be learnt as a sign of the others.
    """
    _, stratum_of, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    vectors = features / features.std(0).clip(min=1e-6)
    for members in (stratum_of == stratum for stratum in range(len(sizes))):
        vectors[members] -= vectors[members].mean(0)
    largest = np.minimum(np.maximum(LARGEST_SHARE * sizes, LARGEST_ALLOWED), sizes - 1)
    return _link(vectors, least_cosine, stratum_of, largest)


def _link(vectors: np.ndarray, least_cosine: float, strata: np.ndarray, largest: np.ndarray) -> np.ndarray:
    """The closest pairs first. No cluster gets more of a stratum than its `largest`."""
    neighbours, clusters = nearest(vectors, NEIGHBOURS), np.arange(len(vectors))
    members, counts = {i: [i] for i in range(len(vectors))}, [Counter([stratum]) for stratum in strata.tolist()]
    ones, ranks = np.nonzero(neighbours.cosines >= least_cosine)
    cosines, shorter = neighbours.cosines[ones, ranks], np.minimum(largest, LONGEST_WEAK_CHAIN)
    for pair in np.argsort(-cosines, kind="stable"):
        ends = clusters[[ones[pair], neighbours.positions[ones[pair], ranks[pair]]]].tolist()
        small, large = sorted(ends, key=lambda cluster: len(members[cluster]))
        most = largest if cosines[pair] >= FRAMES else shorter
        if small != large and all(count + counts[large][i] <= most[i] for i, count in counts[small].items()):
            clusters[members[small]] = large
            members[large] += members.pop(small)
            counts[large].update(counts[small])
    return clusters
