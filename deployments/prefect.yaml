# `t2tflow deploy --pool NAME` registers these, and so does `prefect deploy --all` in the checkout.
# The paths, bucket and image are examples, so every schedule starts paused.
# None has a concurrency limit, since a run that dies after a restart of the server would keep its
# slot for good. The lock on the output directory keeps runs apart.
name: t2tflow

# The worker imports the installed package, so it needs no checkout.
pull: []

definitions:
  pool: &pool
    name: t2tflow
  nightly: &nightly
    - { slug: nightly, cron: "0 2 * * *", timezone: UTC, active: false }
  weekly: &weekly
    - { slug: weekly, cron: "0 4 * * 6", timezone: UTC, active: false }
  # Without these, a schedule keeps every run and every served version.
  retention: &retention
    keep_runs: 7
    keep_versions: 30
  laptop: &laptop
    train_data: ~/t2tflow/corpus/train.src
    train_targets: ~/t2tflow/corpus/train.tgt
    data_dir: ~/t2tflow/data
  kubernetes: &kubernetes
    backend: job
    image: europe-docker.pkg.dev/your-project/your-repository/t2tflow:0.2.0
    train_data: gs://your-bucket/corpus/train.src
    train_targets: gs://your-bucket/corpus/train.tgt
    data_dir: gs://your-bucket/data
    num_workers: 2
    num_ps: 1
    cpu: 3
    memory: 8Gi

deployments:
  - name: on-demand
    description: One run from raw data to an export. Give it the data and the two directories.
    entrypoint: t2tflow.flows.pipeline.pipeline
    work_pool: *pool
    parameters: { output_dir: "" }

  - name: on-demand-kubernetes
    description: One run on Kubernetes, with its directories on GCS.
    entrypoint: t2tflow.flows.pipeline.pipeline
    work_pool: *pool
    parameters:
      <<: *kubernetes
      output_dir: gs://your-bucket/run

  - name: nightly
    description: Retrains on the worker's machine if anything has changed, and serves what passes the gate.
    entrypoint: t2tflow.flows.retraining.retrain
    work_pool: *pool
    schedules: *nightly
    parameters:
      <<: [*laptop, *retention]
      output_dir: ~/t2tflow/nightly
      serving_dir: ~/t2tflow/serving

  - name: nightly-kubernetes
    description: Retrains on Kubernetes if anything has changed, and serves what passes the gate.
    entrypoint: t2tflow.flows.retraining.retrain
    work_pool: *pool
    schedules: *nightly
    parameters:
      <<: [*kubernetes, *retention]
      output_dir: gs://your-bucket/nightly
      serving_dir: gs://your-bucket/serving

  - name: weekly
    description: Sweeps on the worker's machine if anything has changed, and sends the winner to the gate.
    entrypoint: t2tflow.flows.sweeps.sweep
    work_pool: *pool
    schedules: *weekly
    parameters:
      <<: [*laptop, *retention]
      grid: ["learning_rate_constant=0.5,1.0", "layer_prepostprocess_dropout=0.1,0.3"]
      periodic: true
      output_dir: ~/t2tflow/weekly
      serving_dir: ~/t2tflow/serving

  - name: weekly-kubernetes
    description: Sweeps on Kubernetes, several trials at a time, and sends the winner to the gate.
    entrypoint: t2tflow.flows.sweeps.sweep
    work_pool: *pool
    schedules: *weekly
    parameters:
      <<: [*kubernetes, *retention]
      grid: ["learning_rate_constant=0.4,0.8,1.6"]
      max_parallel: 3
      periodic: true
      output_dir: gs://your-bucket/weekly
      serving_dir: gs://your-bucket/serving

  - name: back-translation
    description: Trains a translator on its pairs and on monolingual text. Give it both, and the two directories.
    entrypoint: t2tflow.flows.back_translation.back_translate
    work_pool: *pool
    parameters: { output_dir: "" }

  - name: distillation
    description: Trains a smaller, faster translator. Give it the teacher and an output directory.
    entrypoint: t2tflow.flows.distillation.distill
    work_pool: *pool
    parameters: { output_dir: "" }
