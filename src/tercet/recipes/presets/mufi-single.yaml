# MUFI's first baseline (Eq. 1): a classifier on one facet. Of several, `method.only` chooses.
base: mufi
method: {intra: classifier, only: 1}
