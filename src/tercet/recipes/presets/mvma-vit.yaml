# MVMA's ViT form.
method: {kind: dino}
picture:
  backbone: timm/vit_small_patch16_224
  drop_path: 0.1
  frames: 1
  size: 224
  bicubic: true
  crop_area: [0.4, 1.0]
  local: {count: 10, size: 96, area: [0.1, 0.4]}
  augment: [simclr, rand]
optimiser:
  name: adamw
  lr: 5.0e-4
  lr_batch: 256
  warmup_epochs: 10
  start_lr: 0.015
  final_lr: 0.005
  weight_decay: 0.04
  final_weight_decay: 0.4
train: {epochs: 100, largest_batch: 1024}

sizes:
  small:
    method: {output: 8192}
    picture: {backbone: timm/vit_tiny_patch16_224, size: 128, local: {count: 4, size: 64}}
    pipelines: {simclr: {blur: {kernel: 13, sigma: [0.1, 1.2]}}}
    train: {largest_batch: 256, epochs: 200, step_range: [2000, 200000]}
  tiny:
    method: {hidden: 256, bottleneck: 64, output: 512, tau: 0.98}
    picture: {backbone: timm/test_vit, patch: 8, drop_path: 0, size: 48, test_crop: 1.0, local: {count: 2, size: 24}}
    pipelines: {simclr: {blur: null}}
    optimiser: {lr: 1.0e-3, lr_batch: null, warmup_epochs: 2}
    train: {largest_batch: 64, epochs: 200, step_range: [300, 1000]}
