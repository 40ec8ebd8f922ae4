# CrissCross's loss and augmentation on the networks and inputs of the tiny tercet recipe, to compare the two.
base: crisscross
size: tiny
picture: {backbone: motion-convnet, width: 24, test_crop: 1.0}
sound: {backbone: quick-convnet}
optimiser: {lr: 1.0e-3}  # the best of 2e-4, 5e-4, 1e-3 and 2e-3
