# yaml-language-server: $schema=../docs/settings.schema.json
#
# The base model of "Attention Is All You Need" (Vaswani et al., 2017), as T2T ships it, on one machine
# with eight GPUs. Its score is unmeasured here. See docs/scaling.md.
#
#   t2tflow run --config examples/wmt_en_de.yaml --data-dir data --output-dir wmt
problem: translate_ende_wmt32k
model: transformer
hparams_set: transformer_base
# Each GPU takes 4,096 tokens with padding, which comes close to the paper's 25,000 a step.
worker_gpu: 8
train_steps: 100000
# The paper averages its last five checkpoints, ten minutes apart, at 0.4 s a step.
checkpoint_steps: 1500
export_checkpoint: average
average_last: 5
decode_hparams:
  beam_size: 4
  alpha: 0.6
  extra_length: 50
