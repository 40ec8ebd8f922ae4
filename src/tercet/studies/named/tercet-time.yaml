about: "Accuracy against training time: the tercet recipe, and CrissCross on the same networks and inputs. Give it --size tiny, and --minutes."
rows:
  tercet:
  crisscross: {recipe: crisscross-quick}
lengths: [0.05, 0.2, 1]
against: minutes
