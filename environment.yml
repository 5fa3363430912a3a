# conda env create -f environment.yml && conda activate wrlib && pip install --no-deps -e .
# On a machine without an NVIDIA driver, conda takes the builds without CUDA.
name: wrlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pip
  - beautifulsoup4>=4.12
  - filelock>=3.14
  - huggingface_hub>=0.24
  - imagecodecs>=2024.6.1
  - ipykernel>=6.29
  - ipython>=8.18
  - jinja2>=3.1
  - jupyter_client>=8.6
  - markdown-it-py>=3
  - markupsafe>=2.1.2
  - matplotlib-base>=3.9
  - nbconvert-core>=7.16
  - nbformat>=5.10
  - numpy>=2
  - py-opencv>=4.10
  - openpyxl>=3.1
  - pandas>=2.2.2
  - papermill>=2.6
  - pikepdf>=9
  - pillow>=11.3
  - platformdirs>=4
  - psutil>=6
  - pydantic>=2.7
  - pypdfium2>=5
  - requests>=2.32.2
  - ruamel.yaml>=0.18
  - safetensors>=0.4
  - scikit-learn>=1.5
  - scipy>=1.13
  - seaborn>=0.13
  - tifffile>=2024.8.30
  - timm>=1.0.8
  - pytorch>=2.6
  - torchvision>=0.21
  - tqdm>=4.66
  - urllib3>=2.2.2
  # The extras heic, lab, slurm and test.
  - pillow-heif>=1
  - jupyterlab>=4
  - submitit>=1.5.4
  - hatchling
  - hypothesis
  - mypy
  - nbval
  - playwright-python
  - pytest
  - pytest-xdist>=3.8
  - ruff
  - types-requests
