# Embedded data on the first layers of bert-base-chinese: every notebook trains its models, in minutes.
# Its results show that mrcrepro works, and say nothing about the papers. Other settings are inherited from paper.yaml.
profile: demo
seeds: [0]

reading:
  data: synthetic
  questions: 480
  roberta_checkpoint: null
  albert_checkpoint: null
  layers: 3
  trained_layers: 1
  layout: shared
  max_length: 64
  dropout: 0.0
  epochs: 1
  batch_size: 16
  learning_rate: 3.0e-4
  evaluations: 2
  other_blocks: []
  layout_questions: 0
  control_questions: 480

cloze:
  data: idiom-definitions   # solvable by matching characters, which two layers can learn
  questions: 160
  roberta_checkpoint: null
  xlnet_checkpoint: null
  layers: 2
  trained_layers: 1
  layout: shared
  max_length: 40
  dropout: 0.0
  epochs: 1
  batch_size: 16
  learning_rate: 3.0e-4
  evaluations: 2
  patience: null
  layout_questions: 0
  idiom_tokens: characters
  interaction: false
  candidate_cls: false
  mgia_depth: 1
  grid_mgia_depth: null
  grid_trained_layers: 0
  second_checkpoint: google-bert/bert-base-chinese   # a substitute for XLNet
  second_layers: 2
  second_max_length: 48
  second_optimiser: adamw   # RAdam has barely begun to move the weights after ten steps
  second_learning_rate: 3.0e-4
  definition_length: 12
  compare_readings: true
  prototype_trained_layers: 1
  bilstm_epochs: 2

pretraining:
  passages: true
  epochs: 0.1
  evaluations: 1
