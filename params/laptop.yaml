# All of C3 and the small ChID split, on a reduced bert-base-chinese in the shared layout.
# These results ship with mrcrepro. Other settings are inherited from paper.yaml.
profile: laptop

reading:
  seeds: [0, 1, 2]
  roberta_checkpoint: null
  albert_checkpoint: null
  layers: 10
  trained_layers: 2
  layout: shared
  max_length: 128
  dropout: 0.0
  epochs: 1
  batch_size: 32
  learning_rate: 2.0e-4
  evaluations: 4
  layout_questions: 3200
  curriculum_seeds: [0]
  curriculum_epochs: 8
  curriculum_evaluations: 8
  random_buckets: false

cloze:
  seeds: [0, 1, 2]
  data: chid-small
  roberta_checkpoint: null
  xlnet_checkpoint: null
  trained_layers: 12
  layout: shared
  max_length: 54
  dropout: 0.0
  epochs: 1
  learning_rate: 1.0e-4
  evaluations: 4
  patience: null
  layout_questions: 1280
  idiom_tokens: characters
  interaction: false
  candidate_cls: false
  grid_mgia_depth: null
  grid_trained_layers: 0
  second_checkpoint: google-bert/bert-base-chinese   # a substitute for XLNet
  second_layers: 4
  second_max_length: 64
  second_learning_rate: 1.0e-4
  definition_length: 24
  second_controls: false

pretraining:
  passages: true
  epochs: 0.5
  evaluations: 3
