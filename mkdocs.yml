site_name: graphspool
site_description: Train graph neural networks on graphs larger than memory
site_dir: build/site
strict: true
theme:
  name: mkdocs
  highlightjs: false # it would be fetched from another site
  navigation_depth: 3
plugins: [search]
hooks: [docs/outside_pages.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Start:
      - Overview: overview.md
      - install.md
      - tutorial.md
  - How to:
      - np.memmap hangs: how-to/memmap-hangs.md
      - how-to/copy-for-each-gpu.md
      - how-to/link-task-cuda-memory.md
      - how-to/network-disk.md
      - how-to/mag240m-settings.md
  - Reference:
      - importing.md
      - tables.md
      - derived.md
      - training.md
      - Tasks: tasks.md
      - MAG240M: mag240m.md
      - commands.md
      - from-pyg.md
      - loaders.md
      - folding.md
      - Inference: inference.md
      - Other frameworks: frameworks.md
      - memory.md
      - spools.md
      - distributed.md
      - clusters.md
      - performance.md
      - limits.md
  - Develop:
      - contributing.md
      - architecture.md
      - formats.md
not_in_nav: |
  /examples/
  /licence.md
