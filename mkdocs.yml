# The manual as a site. `make docs` builds it with Zensical, which reads this file.
site_name: t2tflow
use_directory_urls: false
theme:
  # The system's fonts, so that the site asks no other server for anything.
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
extra_css: [site.css]
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }
nav:
  - Start:
      - index.md
      - install.md
      - tutorial.md
  - Guides:
      - data.md
      - models.md
      - experiments.md
      - serving.md
      - search.md
      - retraining.md
      - prefect.md
      - scaling.md
      - kubernetes.md
      - from-t2t.md
      - privacy.md
      - troubleshooting.md
      - benchmarks.md
      - contributing.md
  - Reference:
      - reference/commands.md
      - reference/parameters.md
      - reference/python.md
      - reference/http.md
      - reference/files.md
      - reference/tasks.md
      - reference/training.md
      - reference/scores.md
      - reference/runs.md
      - reference/sweeps.md
      - reference/gate.md
      - reference/flows.md
      - reference/mlflow.md
      - reference/exports.md
      - reference/translation.md
      - reference/server.md
      - reference/clusters.md
      - reference/kubernetes.md
      - reference/buckets.md
      - reference/image.md
      - reference/t2t.md
      - reference/catalogue.md
      - reference/tested.md
      - reference/design.md
