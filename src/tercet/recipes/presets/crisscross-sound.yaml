# CrissCross's sound alone, at the rate that Appendix G.1 gives it.
base: crisscross
picture: null
sizes:
  paper:
    optimiser: {lr: 1.0e-5}
