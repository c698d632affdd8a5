site_name: bridgecore
site_description: The same values, by the cheapest safe route
hooks: [docs/site_hooks.py]
exclude_docs: site_hooks.py
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - tables
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., features, plugins/*]
          options:
            # `convert` takes its options as **options, and documents each.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_", "!^bridgecore_register$"]
            heading_level: 3
            merge_init_into_class: true
            # Public modules re-export names from these.
            preload_modules:
              [bridgecore_bridge, bridgecore_documents, bridgecore_numpy, bridgecore_streams,
               bridgecore_tables, bridgecore_testing, bridgecore_trace, bridgecore_trees]
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - tutorial.md
  - installing.md
  - Converting: [converting.md, sharing.md, dtypes.md, devices.md, sparse.md, ragged.md, tables.md, schemas.md, xarray.md, containers.md, mxnet.md]
  - Batches: [documents.md, readers.md, streams.md, datasets.md, distributed.md, resuming.md, ray.md]
  - Tools: [bridge.md, modules.md, tracing.md, command.md]
  - Plugins: [plugins.md, plugin-api.md]
  - Reference: [api.md, errors.md, changelog.md]
  - Evidence: [reliability.md, benchmarks.md, gpu-benchmarks.md]
  - Development: [architecture.md, contributing.md]
