# SimSiam on pictures, which is CrissCross's picture term alone.
method: {kind: crisscross}
picture: {backbone: timm/resnet50, frames: 1, size: 224, crop_area: [0.2, 1.0], augment: [simclr]}
pipelines: {simclr: {jitter: {saturation: 0.4}, blur: {p: 0.5}, solarise: null}}
optimiser: {name: sgd, lr: 0.05, lr_batch: 256, warmup_epochs: 0, predictor_lr: 1, weight_decay: 1.0e-4}
train: {epochs: 100, largest_batch: 512}

sizes:
  small:
    picture: {backbone: timm/resnet18, size: 128}
    pipelines: {simclr: {blur: {kernel: 13, sigma: [0.1, 1.2]}}}
    train: {largest_batch: 256, epochs: 200, step_range: [2000, 200000]}
  tiny:
    method: {projector_width: 512, predictor_width: 256}
    picture: {backbone: convnet, width: 24, blocks: 1, size: 48, test_crop: 1.0}
    pipelines: {simclr: {blur: null}}
    optimiser: {name: adam, lr: 5.0e-4, lr_batch: null, predictor_lr: 10, weight_decay: 0}
    train: {largest_batch: 32, epochs: 200, step_range: [300, 7000]}
