# CrissCross's picture alone, at the rate that Appendix G.1 gives it.
base: crisscross
sound: null
sizes:
  paper:
    optimiser: {lr: 1.0e-4}
