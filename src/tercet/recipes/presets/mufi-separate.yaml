# A baseline: one backbone, with a classifier for each facet.
base: mufi
method: {intra: classifier}
