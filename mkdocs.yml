site_name: infocurve
use_directory_urls: false # so that site/index.html opens without a server
theme: {name: readthedocs, highlightjs: false}
hooks: [docs/hooks.py]
exclude_docs: "*.py"
nav:
  - index.md
  - Guides:
      - running.md
      - cluster.md
      - own_workflow.md
      - tutorials/plane.md
      - logs.md
      - tutorials/recorder.md
      - callbacks.md
      - tutorials/lightning.md
      - tutorials/huggingface.md
      - tutorials/audit.md
      - audit.md
      - stopping.md
      - tutorials/curvature.md
      - curvature.md
      - tutorials/edge_of_stability.md
      - tutorials/experiment.md
      - tutorials/questions.md
      - measurements.md
      - tutorials/regression.md
      - tutorials/noise.md
      - extending.md
      - comparisons.md
  - Results:
      - results.md
      - published.md
      - claims.md
      - method.md
      - human_noise.md
      - performance.md
  - Reference:
      - api.md
      - config.md
      - recorder.md
      - schemas.md
      - theory.md
      - architecture.md
      - CHANGELOG.md
plugins:
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options: {show_root_heading: true, show_source: false, heading_level: 3, show_bases: false,
                    separate_signature: true, show_signature_annotations: true, docstring_style: google,
                    docstring_options: {warn_unknown_params: false, warn_missing_types: false}}
# With `strict`, a link to a missing page, picture or heading fails the build.
strict: true
validation: {anchors: warn, absolute_links: warn, unrecognized_links: warn}
