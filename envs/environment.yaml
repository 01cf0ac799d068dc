# requirements.txt, as a conda environment. Snakemake copies this file away, so it cannot refer to that one.
name: infocurve
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - filelock==4.7.0
      - jinja2==3.1.6
      - matplotlib==3.11.2
      - mlxtend==0.25.0
      - numba==0.68.1
      - numpy==2.4.6
      - openpyxl==3.1.5
      - pandas==3.1.2
      - pillow==13.0.0
      - psutil==7.2.2
      - pulp==3.3.2
      - pyarrow==27.0.0
      - pydantic==2.14.4
      - pyyaml==6.0.5
      - scipy==1.17.1
      - snakemake==9.27.2
      - snakemake-executor-plugin-slurm==2.8.0
      - tabulate==0.10.0
      - threadpoolctl==3.8.0
      - torch==2.14.1
      - torchvision==0.29.1
      - tqdm==4.70.2
      - typer==0.30.1
