site_name: distkit
site_description: Data-parallel arrays with gradients, on NumPy, mpi4py and CuPy
# So that the pages also open straight from the disk.
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: /examples/*

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]

plugins:
  - search:
      separator: '[\s\-.,:()`]+'

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Start:
      - index.md
      - installing.md
      - tutorial-numpy.md
      - tutorial-torch.md
      - tutorial-cluster.md
      - examples.md
      - migrating.md
  - Tasks:
      - Arrays: [drop-in.md, guide.md, gradients.md, functions.md, random.md, numpy.md, scipy.md]
      - Training: [torch.md, loading.md, training.md]
      - Data: [files.md, large-data.md, checkpoints.md]
      - Running: [launch.md, steps.md, restarts.md, clusters.md, gpu.md, notebooks.md]
      - Trouble: [troubleshooting.md, profiling.md, fusion.md]
  - Reference:
      - reference.md
      - reference/mesh.md
      - reference/tensor.md
      - reference/creation.md
      - reference/splitting.md
      - reference/gradients.md
      - reference/indexing.md
      - reference/shapes.md
      - reference/windows.md
      - reference/elementwise.md
      - reference/reductions.md
      - reference/order.md
      - reference/linalg.md
      - reference/grids.md
      - reference/fft.md
      - reference/images.md
      - reference/sparse.md
      - reference/random.md
      - reference/interop.md
      - reference/numpy.md
      - reference/xarray.md
      - reference/torch.md
      - reference/training.md
      - reference/checkpoints.md
      - reference/files.md
      - reference/profiles.md
      - reference/devices.md
      - reference/launcher.md
      - reference/steps.md
      - ops.md
      - checkpoint-format.md
  - About:
      - performance.md
      - design.md
      - CONTRIBUTING.md
      - CHANGELOG.md
