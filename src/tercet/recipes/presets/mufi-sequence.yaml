# A baseline: fine-tuning on one facet after another, in the order given.
base: mufi
method: {intra: classifier, in_sequence: true}
