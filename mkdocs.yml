site_name: avsr-torch
use_directory_urls: false # so that the site can be read from the disk
theme:
  name: readthedocs
  highlightjs: false # it would come from a CDN
hooks: [scripts/docs_hooks.py]

nav:
  - Home: README.md
  - Using it:
      - commands.md
      - data.md
      - training.md
      - subwords.md
      - clusters.md
      - recognition.md
      - decoding.md
      - language-models.md
      - streaming.md
      - experiments.md
      - python.md
      - engine.md
  - How it works:
      - architecture.md
      - glossary.md
      - fusion.md
      - asynchrony.md
      - hybrid.md
      - tracking.md
      - lips.md
      - gpu.md
  - Extending:
      - extending.md
      - extending/features.md
      - extending/streams.md
      - extending/stages.md
      - testing.md
  - Measurements:
      - results.md
      - papers.md
      - benchmarks.md
  - API reference:
      - reference/index.md
      - reference/hmm.md
      - reference/emissions.md
      - reference/fusion.md
      - reference/language.md
      - reference/decoding.md
      - reference/data.md
      - reference/features.md
      - reference/augment.md
      - reference/recognition.md
      - reference/training.md
      - reference/evaluation.md
      - reference/jobs.md

validation: # these are only notes by default
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc:
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}} # the anchors that GitHub gives

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # read the source, and import nothing
            docstring_options: {warnings: false} # a line of Args may describe several arguments, or be prose
            extensions: ["scripts/docs_hooks.py:Docstrings"]
            filters: ["!^_", "^__call__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            line_length: 100
