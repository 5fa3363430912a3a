title: ImageNet pre-training for historical documents, at the paper's size
about: >
  The protocol of Studer et al. (2019) on the official data sets. On CLaMM and on writers, the authors tuned the
  optimiser by the test score. Here each deep network tries three learning rates instead, and validation chooses.

shared:
  optimiser: sgd
  momentum: 0.9
  weight_decay: 0

grids:
  characters:
    notebook: classification
    data: kmnist
    network: [vgg19_bn, inception_v3, resnet152, densenet121]
    weights: [scratch, imagenet]
    view: whole
    epochs: 35
    drop_epochs: 30
    batch_size: 64
    learning_rates: [0.01]
    seed: [0, 1, 2, 3, 4]
  clamm:
    like: characters
    data: [clamm-script, clamm-date]
    view: crops
    epochs: 50
    drop_epochs: 20
    learning_rates: [0.003, 0.01, 0.03]
    weight_decay: 0.005
    seed: 0
  layout:
    notebook: segmentation
    data: [hisdb-cb55, hisdb-cs18, hisdb-cs863]
    test_split: private-test
    weights: [scratch, imagenet]
    side: 256
    epochs: 50
    epoch_crops: 60000
    drop_epochs: 24
    batch_size: 32
    cases:
      - {network: segnet, learning_rates: [0.001]}
      - {network: deeplabv3, learning_rates: [0.005]}
      - {network: cnn5, learning_rates: [0.005], weights: scratch}
  writers:
    notebook: crop_retrieval
    data: historical-wi-colour
    network: [vgg19_bn, inception_v3, resnet152, densenet121]
    weights: [scratch, imagenet]
    epochs: 10
    epoch_triplets: 1500000
    batch_size: 32
    learning_rates: [0.003, 0.01, 0.03]
    momentum: 0.3
    weight_decay: 0.005

  characters_small: {like: characters, network: cnn3, weights: scratch}
  clamm_small: {like: clamm, network: cnn3, weights: scratch, learning_rates: [0.01], weight_decay: 0}
  writers_small: {like: writers, network: cnn3, weights: scratch, learning_rates: [0.001], momentum: 0, weight_decay: 0}

summaries: [summary_claims, summary_pretraining]
