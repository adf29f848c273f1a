site_name: selfcompose
theme: readthedocs
nav:
  - Installing: index.md
  - Training: training.md
  - Time-dependent problems: trajectories.md
  - Masks and meshes: geometry.md
  - Models: models.md
  - Shipping a model: export.md
  - Your own equation: equations.md
  - Darcy flow: darcy.md
  - Ultrasound: ultrasound.md
  - From a scanner: scanner.md
  - Inversion: inversion.md
  - Formats: formats.md
  - Reproducing the paper: reproducing.md
  - The paper's claims: paper.md
  - Results: results.md
  - Python reference: api.md
  - Code: code.md
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            filters: ["!^_"]
