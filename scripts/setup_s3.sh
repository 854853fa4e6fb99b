#!/bin/sh
# Installs an S3 server into the environment: SeaweedFS from conda-forge or, with no conda installer, moto from PyPI.
PYTHON=$1
PREFIX="$("$PYTHON" -c 'import sys; print(sys.prefix)')/programs"
command -v weed >/dev/null || [ -x "$PREFIX/bin/weed" ] && exit 0

SERVER="seaweedfs<4.12|>=4.21" # those between can fall into a loop of reconnecting, which keeps a core busy
for installer in micromamba mamba conda; do
  command -v $installer >/dev/null &&
    $installer create --yes --quiet --prefix "$PREFIX" --override-channels --channel conda-forge "$SERVER" >/dev/null &&
    exit 0
done
if [ -n "$CI" ]; then
  echo "SeaweedFS could not be installed. CI needs micromamba, mamba or conda." >&2
  exit 1
fi
"$PYTHON" -m pip install --quiet "moto[server]" || echo "No S3 server could be installed, so its tests will skip."
