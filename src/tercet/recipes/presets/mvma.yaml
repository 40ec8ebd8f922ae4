# MVMA's ConvNet form (Tran et al., Applied Intelligence 54), with the paper's best mix for local crops.
method: {kind: mvma}
picture:
  backbone: timm/resnet50
  frames: 1
  size: 224
  bicubic: true
  crop_area: [0.3, 1.0]
  local: {count: 4, size: 96, area: [0.1, 0.3]}
  augment: [simclr, rand]
optimiser: {name: lars, lr: 0.3, lr_batch: 256, warmup_epochs: 10, start_lr: 1.25e-5, weight_decay: 5.0e-7}
train: {epochs: 100, largest_batch: 2048}

sizes:
  small:
    method: {hidden: 2048, output: 256}
    picture: {backbone: timm/resnet18, size: 128, local: {size: 64}}
    pipelines: {simclr: {blur: {kernel: 13, sigma: [0.1, 1.2]}}}
    optimiser: {name: adamw, lr: 1.0e-3, lr_batch: null, weight_decay: 0.05}
    train: {largest_batch: 256, epochs: 200, step_range: [2000, 200000]}
  tiny:
    method: {hidden: 512, output: 128, tau: 0.96}
    picture: {backbone: convnet, width: 24, blocks: 1, size: 48, test_crop: 1.0, local: {count: 2, size: 24}}
    pipelines: {simclr: {blur: null}}  # shrinking to 48 pixels already removes what it would
    optimiser: {name: adamw, lr: 2.0e-3, lr_batch: null, weight_decay: 0.05, warmup_epochs: 1}
    train: {largest_batch: 32, epochs: 200, step_range: [300, 2400]}
