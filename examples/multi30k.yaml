# yaml-language-server: $schema=../docs/settings.schema.json
#
# "Transformer-Tiny" of Wu et al. (2021), "Good for Misconceived Reasons", for Multi30k's lower-cased
# and tokenized files. It has the paper's shape and beam, with the task's optimizer and schedule.
# docs/benchmarks.md has its score.
#
#   t2tflow run --config examples/multi30k.yaml --data-dir data --output-dir multi30k \
#       --train-data train.lc.norm.tok.en --train-targets train.lc.norm.tok.de \
#       --eval-data val.lc.norm.tok.en --eval-targets val.lc.norm.tok.de
task: translate
vocab_size: 8192
train_steps: 6400
hparams:
  num_hidden_layers: 4
  hidden_size: 128
  filter_size: 256
  num_heads: 4
  batch_size: 4096
  layer_prepostprocess_dropout: 0.25
decode_hparams:
  beam_size: 5
