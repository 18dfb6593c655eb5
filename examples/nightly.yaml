# yaml-language-server: $schema=../docs/settings.schema.json

# The nightly retraining of the README, on the sample data that `tickets.py` writes.
train_data: [../tickets/january.csv, ../tickets/february.csv]
eval_data: ../tickets/validation.csv
data_dir: ../tickets/data
output_dir: ../tickets/scheduled
serving_dir: ../tickets/scheduled-serving
keep_runs: 7
keep_versions: 30
