site_name: Tilewright
site_description: A tile compiler for fused AI operators
site_dir: build/site
use_directory_urls: false # so that the site also opens from the file system

theme:
  name: material
  font: false # the default fonts are fetched from the network
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css:
  - site.css

hooks:
  - docs/_site/hooks.py
exclude_docs: /_site/
not_in_nav: /repository/ # the pages that the hooks make
watch:
  - python

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false # read the source, so that the site builds without the extension
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warnings: false # an entry such as "k, v: ..." describes several parameters
            docstring_section_style: list
            extensions: [docs/_site/shapes.py]
            filters: ["!^_", "!^(constants|in_pool)$"] # those two methods are for the package itself
            inherited_members: [astype]
            line_length: 90
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_signature_annotations: true
            show_source: false

nav:
  - Getting started:
      - Overview: index.md
      - Installing: install.md
      - A first kernel and model: getting-started.md
  - Task guides:
      - Write kernels:
          - The language: language.md
          - Explain and profile: explain.md
          - Verify: verify.md
          - Tune: tuning.md
      - Use the operators:
          - Operators: operators.md
          - Sparse attention: dsa.md
          - Kimi Delta Attention: kda.md
          - Gated DeltaNet and Mamba: recurrences.md
          - Compressed attention: compressed-attention.md
          - Linear layers and experts: moe.md
          - Quantised weights: formats.md
      - Run models:
          - PyTorch: torch.md
          - Models: models.md
          - Traced models: traced-models.md
          - Quantised models: quantised-models.md
          - GGUF: gguf.md
          - A new architecture: new-architecture.md
      - Deploy:
          - Serve: serving.md
          - Ship compiled kernels: shipping.md
          - Export a C library: export.md
          - CUDA libraries: cuda.md
          - Accelerators: targets.md
          - Use C++: cpp.md
      - Use the agent:
          - The operator agent: agent.md
          - Gates: agent-gates.md
          - Workspace: agent-workspace.md
  - Reference:
      - Python API:
          - tilewright: api/tilewright.md
          - tilewright.ops: api/ops.md
          - tilewright.formats: api/formats.md
          - tilewright.torch: api/torch.md
      - Commands: commands.md
      - Performance: performance.md
      - Scaling: scaling.md
      - The agent's tasks: agent-tasks.md
      - Changelog: repository/CHANGELOG.md
  - Internals:
      - Architecture: architecture.md
      - IR: ir.md
      - tilelib: tilelib.md
      - Contributing: repository/CONTRIBUTING.md
