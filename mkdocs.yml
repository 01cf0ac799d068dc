site_name: infocurve
use_directory_urls: false # so that site/index.html opens without a server
theme: {name: readthedocs, highlightjs: false}
hooks: [docs/hooks.py]
exclude_docs: "*.py"
plugins:
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options: {show_root_heading: true, show_source: false, heading_level: 3, show_bases: false,
                    separate_signature: true, show_signature_annotations: true, docstring_style: null}
# With `strict`, a link to a missing page, picture or heading fails the build.
strict: true
validation: {anchors: warn, absolute_links: warn, unrecognized_links: warn}
