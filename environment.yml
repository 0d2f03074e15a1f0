# conda env create -f environment.yml && conda activate ogfcloud
name: ogfcloud
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pip
  - pip:
      - --editable .[dev]
