# CrissCross's loss and augmentation on the networks and inputs of the tiny tercet recipe, to compare the two.
base: crisscross
size: tiny
picture: {backbone: motion-convnet, width: 24, test_crop: 1.0}
sound: {backbone: quick-convnet}
