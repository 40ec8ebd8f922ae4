# A baseline: one classifier over the labels of all facets.
base: mufi
method: {intra: joint}
