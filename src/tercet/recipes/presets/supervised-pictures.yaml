# The baseline that uses the labels, on pictures. `find-policy` trains its judges with it.
method: {kind: supervised}
picture: {backbone: timm/resnet50, frames: 1, size: 224, augment: [light]}
optimiser: {name: adamw, lr: 1.0e-3, weight_decay: 0.05}
train: {epochs: 90, largest_batch: 256}

sizes:
  small:
    picture: {backbone: timm/resnet18, size: 128, crop_area: [0.3, 1.0]}
    train: {epochs: 50, step_range: [1000, 100000]}
  tiny:
    picture: {backbone: convnet, width: 24, blocks: 1, size: 48, crop_area: [0.5, 1.0], test_crop: 1.0}
    optimiser: {lr: 3.0e-3}
    train: {largest_batch: 64, epochs: 15, step_range: [100, 3000]}
