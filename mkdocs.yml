site_name: tfrl
strict: true
# Pages keep their file names, so the same relative links work on the site and in a clone.
use_directory_urls: false
exclude_docs: "/*.py"
theme: readthedocs
hooks: [docs/site_hooks.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            heading_level: 3
            members: false
            merge_init_into_class: true
            docstring_options: {warn_unknown_params: false, warn_missing_types: false, returns_multiple_items: false, returns_named_value: false}
nav:
  - Home: README.md
  - Start: [getting-started.md, algorithms.md, migrating.md, CHANGELOG.md]
  - Your task: [environments.md, inputs.md, metrics.md, replay.md, games.md, backends.md]
  - Real control: [control.md, limits.md, teachers.md, memory.md]
  - Your model: [extending.md, keras.md, acting.md]
  - Running: [runs.md, tracking.md, results.md, speed.md, scaling.md]
  - Shipping: [reports.md, serving.md, devices.md, server.md]
  - Learning in service: [online.md, trials.md]
  - From data: [logs.md, offline.md, ope.md, imitation.md]
  - Text: [sequences.md, language-models.md]
  - Reference: [api.md, reference.md, settings.md, support.md, benchmarks.md]
  - Project: [contributing.md, BUILD_NOTES.md]
