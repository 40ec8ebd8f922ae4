# Evaluation presets. The default keeps the run's own input; the others are the papers' settings.
default:
  knn: {}
  retrieval: {}
  svm:
    picture: {augment: [light], crop_area: [0.4, 1.0]}
    train_windows: 10
    sweep: &costs [1.0e-5, 5.0e-5, 1.0e-4, 5.0e-4, 1.0e-3, 5.0e-3, 1.0e-2, 1.0]
  logistic: {}  # with no sweep of its own, it tries 45 strengths from 1e-6 to 1e5
  linear:
    picture: {augment: [light], crop_area: [0.4, 1.0]}
    normalise: standard
    optimiser: {name: adamw, lr: 1.0e-2, weight_decay: 1.0e-2, warmup_epochs: 1}
    train: {largest_batch: 64, epochs: 20, step_range: [200, 100000]}
  finetune:
    picture: {augment: [light], crop_area: [0.4, 1.0]}
    normalise: standard
    optimiser: {name: adamw, lr: 5.0e-4, head_lr: 10, weight_decay: 5.0e-2}
    train: {largest_batch: 32, epochs: 20, step_range: [200, 100000]}
  detect:  # small enough for a CPU
    detector: {short_side: [256, 320], long_side: 512, width: 64, smallest_anchor: 16, proposals: 100, regions: 64}
    optimiser: {name: adamw, lr: 5.0e-4, weight_decay: 5.0e-2}
    train: {largest_batch: 4, epochs: 12, step_range: [200, 100000]}
  segment: {}
  zero-shot: {}
  caption:  # small enough for a CPU
    windows: 8
    captioner: {width: 128, layers: 2, heads: 4, feed_forward: 256, feature_dropout: 0.2}
    optimiser: {name: adamw, lr: 1.0e-3, weight_decay: 1.0e-2, warmup_epochs: 1, clip: 1}
    train: {largest_batch: 64, epochs: 20, step_range: [300, 100000]}

# CrissCross, appendix E and Table S11.
crisscross-ucf101-8:
  all: &eight-frames
    picture: {frames: 8, fps: 16, consecutive: false, size: 224, augment: [crisscross-evaluation], crop_area: [0.08, 1.0], crop_of: picture}
    normalise: none
  svm: &video-svm
    pool: {video: {kind: max, grid: [1, 4, 4]}}
    train_windows: 25
    sweep: *costs
  finetune:
    pool: {video: {kind: max}}
    optimiser: {name: sgd, lr: 5.0e-4, weight_decay: 0, milestones: [0.3, 0.5, 0.7], gamma: 0.3}
    train: {batch_size: 64, epochs: 20, windows_per_epoch: 10}
crisscross-hmdb51-8:
  all: *eight-frames
  svm: *video-svm
  finetune:
    pool: {video: {kind: max}}
    optimiser: {name: sgd, lr: 5.0e-4, weight_decay: 0, milestones: [0.3, 0.5, 0.7], gamma: 0.1}
    train: {batch_size: 64, epochs: 20, windows_per_epoch: 10}
crisscross-ucf101-32:
  all: &thirty-two-frames
    picture: {frames: 32, fps: 16, consecutive: false, size: 224, augment: [crisscross-evaluation], crop_area: [0.08, 1.0], crop_of: picture}
    normalise: none
  retrieval: &retrieval {windows: 10, gallery: windows}
  linear: &video-linear  # the paper gives no optimiser for it
    pool: {video: {kind: max, grid: [1, 4, 4]}}
    normalise: standard
    optimiser: {name: adam, lr: 1.0e-3, weight_decay: 0}
    train: {batch_size: 64, epochs: 20, windows_per_epoch: 10}
  finetune:
    pool: {video: {kind: max}}
    optimiser: {name: sgd, lr: 7.0e-5, weight_decay: 0, milestones: [0.4, 0.6, 0.8], gamma: 0.3}
    train: {batch_size: 32, epochs: 20, windows_per_epoch: 10}
crisscross-hmdb51-32:
  all: *thirty-two-frames
  retrieval: *retrieval
  linear: *video-linear
  finetune:
    pool: {video: {kind: max}}
    optimiser: {name: sgd, lr: 1.0e-4, weight_decay: 0, milestones: [0.4, 0.6, 0.8], gamma: 0.3}
    train: {batch_size: 32, epochs: 20, windows_per_epoch: 10}
crisscross-kinetics400:
  all: *eight-frames
  linear: {<<: *video-linear, train: {batch_size: 256, epochs: 20, windows_per_epoch: 1}}
crisscross-esc50-2s:
  all: {sound: {seconds: 2, augment: {warp: 20}}, windows: 10}
  svm: &sound-svm
    pool: {audio: {kind: max, kernel: [1, 3], stride: [1, 2], unit: time}}
    normalise: none
    train_windows: 100
    sweep: *costs
crisscross-esc50-5s:
  all: {sound: {seconds: 5, augment: {warp: 20}}, windows: 1}
  svm: *sound-svm
crisscross-dcase:
  linear:
    sound: {seconds: 1, augment: {warp: 20}}
    windows: 60
    pool: {audio: {kind: max, kernel: [1, 3], stride: [1, 2], unit: all}}
    normalise: none
    dropout: 0.1
    optimiser: {name: adam, lr: 7.0e-3, weight_decay: 1.0e-5, warmup_epochs: 0, final_lr: 1}
    train: {batch_size: 128, epochs: 200, windows_per_epoch: 60}
crisscross-fusion:
  all: *thirty-two-frames
  svm:
    sound: {seconds: 2, augment: {warp: 20}}
    pool: {video: {kind: max, grid: [1, 2, 2]}, audio: {kind: max, grid: [1, 4]}}
    train_windows: 10
    sweep: *costs

# MVMA, appendix B.
mvma-imagenet:
  all: {picture: {size: 224, test_crop: 0.875, bicubic: true, augment: [light], crop_area: [0.08, 1.0]}, normalise: none}
  knn: {k: 20}
  linear:
    optimiser: {name: sgd, nesterov: true, weight_decay: 0, warmup_epochs: 0}
    sweep: [0.05, 0.1, 0.2, 0.4]
    hold_out: 0.01
    train: {batch_size: 1024, epochs: 100}
mvma-transfer:
  all: {picture: {size: 224, test_crop: 1.0, bicubic: true, augment: [light], crop_area: [0.08, 1.0]}, normalise: none}
  logistic: {}
  finetune:  # B.2 takes ImageNet's centre crop, and SimCLR's grid
    picture: {test_crop: 0.875}
    optimiser: {name: sgd, nesterov: true, warmup_epochs: 0}
    sweep: [1.0e-4, 3.16e-4, 1.0e-3, 3.16e-3, 1.0e-2, 3.16e-2, 0.1]
    decays: [0, 1.0e-6, 3.16e-6, 1.0e-5, 3.16e-5, 1.0e-4, 3.16e-4, 1.0e-3]
    slow_norms: true
    train: {batch_size: 256, epochs: 60}
mvma-coco:
  detect:
    optimiser: {name: sgd, lr: 0.003, weight_decay: 1.0e-4, warmup_epochs: 0.22, milestones: [0.6667, 0.8889]}
    train: {batch_size: 26, steps: 90000}
mvma-coco-vit:  # the paper's rate of 0.1 cannot be right for AdamW, so rate and warm-up are ViTDet's
  detect:
    detector: {short_side: [1024, 1024], long_side: 1024, jitter: [0.1, 2.0]}
    optimiser: {name: adamw, lr: 1.0e-4, weight_decay: 0.1, warmup_epochs: 0.055, milestones: [0.8889, 0.963]}
    train: {batch_size: 26, steps: 90000}
mvma-davis:
  segment: {}

# MUFI. The paper gives no schedules; these are its first author's, from a later paper.
mufi:  # the linear protocol, and fine-tuning on UCF101 and HMDB51
  all: &mufi-clips
    picture:
      {frames: 16, consecutive: true, size: 128, test_crop: 1.0, augment: [mufi],
       crop_area: [0.434, 0.766], crop_of: square, crop_aspect: [1, 1]}
    windows: 20
  svm: {normalise: unit, sweep: [1.0]}
  finetune: &mufi-finetune
    crops: 3
    normalise: none
    dropout: 0.9
    optimiser: {name: sgd, nesterov: true, lr: 0.01, warmup_epochs: 1, start_lr: 0.01, clip: 40}
    train: {batch_size: 256, epochs: 64}
  zero-shot: {}
  caption:  # the paper gives no settings; these are from its authors' captioning toolkit
    windows: 50
    captioner: {rarest: 2}
    optimiser: {name: adam, lr: 1.0e-4, weight_decay: 0, warmup_epochs: 1, clip_values: 0.1}
    train: {batch_size: 64, epochs: 50}
mufi-facets:  # the per-facet table, on the subsets that mufi-six-facets keeps out of training
  all: *mufi-clips
  svm: {normalise: unit, sweep: [1.0], per_class: 50, uncapped: [object, scene]}  # VID and YUP++ are used whole
mufi-linear:  # the same SVM on all files, at the run's own input size
  svm: {normalise: unit, sweep: [1.0], windows: 3}
mufi-kinetics400:
  all: *mufi-clips
  finetune:
    <<: *mufi-finetune
    dropout: 0.5
    optimiser: {name: sgd, nesterov: true, lr: 0.04, warmup_epochs: 1, start_lr: 0.01, clip: 40}
    train: {batch_size: 256, epochs: 128}
mufi-something:
  all: *mufi-clips
  finetune:
    <<: *mufi-finetune
    pipelines: {mufi: {flip: null}}  # left and right are part of its labels
    dropout: 0.5
    optimiser: {name: sgd, nesterov: true, lr: 0.04, warmup_epochs: 5, start_lr: 0.01, clip: 40}
