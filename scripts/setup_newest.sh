#!/bin/sh
# Usage: setup_newest.sh PREFIX. Makes an environment with the newest Python for which conda-forge has torch.
# There torch and torchvision are CPU builds that load together, at a tenth of the size of PyPI's.
set -e
for installer in micromamba mamba conda; do
  command -v $installer >/dev/null || continue
  $installer create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
    python=3.14 pip "pytorch=*=cpu*" "torchvision=*=cpu*" >/dev/null
  exec "$1/bin/python" scripts/setup_env.py stack
done
echo "The newest stack comes from conda-forge. Install micromamba, mamba or conda." >&2
exit 1
