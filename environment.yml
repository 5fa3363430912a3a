# conda env create -f environment.yml && conda activate wrlib && pip install --no-deps -e .
name: wrlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pip
  - charset-normalizer>=3.3
  - filelock>=3.13
  - huggingface_hub
  - ipykernel>=6.29
  - jinja2>=3.1
  - markdown-it-py>=3
  - matplotlib-base>=3.9
  - nbformat>=5.10
  - numpy>=2
  - py-opencv>=4.10
  - pandas>=2.2
  - papermill>=2.6
  - pillow>=11
  - platformdirs>=4
  - psutil>=6
  - pydantic>=2.7
  - pypdfium2>=4.30
  - pytorch>=2.6
  - pyyaml>=6
  - ruamel.yaml>=0.18
  - requests>=2.32
  - safetensors>=0.4
  - scikit-learn>=1.5
  - scipy>=1.13
  - seaborn>=0.13
  - timm>=1.0
  - torchvision>=0.21
  - tqdm>=4.66
  # The extras lab, slurm and test.
  - jupyterlab>=4
  - submitit>=1.5
  - hatchling
  - hypothesis
  - mypy
  - nbval
  - pytest
  - pytest-xdist
  - ruff
  - types-pyyaml
  - types-requests
