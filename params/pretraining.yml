about: >
  The five tasks of Studer et al. (2019), from scratch and from ImageNet weights, at a budget for one GPU. The data
  are not the paper's, and ResNet-18 and ResNet-50 stand in for its deep networks. Characters come from KMNIST's test
  set alone, split anew. Scripts are **synthetic**, since the real pages have too few such labels. Among the writers a
  manuscript stands in for a hand, so those scores measure finding the same manuscript, not one scribe across
  manuscripts.
include: pretraining-cpu

shared:
  learning_rates: [0.0003, 0.001, 0.004]

grids:
  characters: {network: [resnet18, resnet50], side: 64, steps: 1000}
  characters_converged: {epochs: 100, patience: 5}
  characters_deep: {steps: 1000}
  dates: {side: 192, batch_size: 64, steps: 400}
  scripts: {side: 128, seed: [0, 1, 2]}
  writers: {network: [resnet18, resnet50], side: 192, batch_size: 32, steps: 600, seed: [0, 1, 2]}
  layout: {scale: 1.0, boundary: background, side: 256, batch_size: 32, steps: 1000, seed: [0, 1, 2]}
  layout_fewer: {labelled_share: [0.1, 0.2, 0.5]}
