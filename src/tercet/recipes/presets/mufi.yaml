# MUFI (Qiu et al., CVPR 2021). The paper gives no rate, batch or length; these follow its author's other recipes.
method: {kind: mufi, language: {model: google-bert/bert-large-uncased}}
init: imagenet
picture:
  backbone: lgd/resnet50
  frames: 16
  fps: 25
  consecutive: true
  size: 112
  crop_area: [0.434, 0.766]  # a 112-pixel square of a picture whose short side is 170 to 128
  crop_of: square
  crop_aspect: [1, 1]
  augment: [mufi]
optimiser: {name: sgd, nesterov: true, lr: 0.01, lr_batch: 256, warmup_epochs: 1, start_lr: 0.01, clip: 40}
train: {epochs: 50, largest_batch: 256}
pack: {short_side: 170}

sizes:
  small:
    method: {language: {model: google-bert/bert-base-uncased}}
    picture:
      <<: &cheap {layout: cheap, consecutive: false, crop_area: [0.3, 1.0], crop_of: picture}
      backbone: lgd/resnet34
      frames: 8
      fps: 8
      size: 128
    optimiser: {name: adamw, lr: 3.0e-4, lr_batch: null, head_lr: 5, weight_decay: 0.05, clip: null}
    train: {largest_batch: 64, epochs: 30, step_range: [500, 200000]}
  tiny:
    method: {language: {model: google-bert/bert-base-uncased}}
    picture: {<<: *cheap, backbone: lgd/resnet18, frames: 4, fps: 4, size: 64}
    optimiser: {name: adamw, lr: 5.0e-4, lr_batch: null, head_lr: 5, weight_decay: 0.05, clip: null}
    train: {largest_batch: 24, epochs: 10, step_range: [100, 1000]}
    pack: {short_side: 96, crf: 23}
