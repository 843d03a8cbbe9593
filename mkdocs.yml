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
  - Start: [getting-started.md, algorithms.md]
  - Train on your task: [environments.md, inputs.md, games.md]
  - Bring your own code: [models.md, extending.md]
  - Control a real system: [control.md, limits.md, teachers.md]
  - Run and compare: [runs.md, results.md, speed.md, scaling.md]
  - Ship a policy: [reports.md, serving.md, server.md]
  - Learn without a simulator: [online.md, logs.md, offline.md, imitation.md, text.md]
  - Look something up: [settings.md, support.md, api.md, reference.md, benchmarks.md, CHANGELOG.md]
  - Work on tfrl: [contributing.md, BUILD_NOTES.md]
