#!/bin/bash
# Builds a real QIIME 2 in a virtual environment, for hosts without the conda distribution.
#
#   build-env.sh 2024 FOLDER   QIIME 2 2024.5, with the library versions of its distribution
#   build-env.sh 2026 FOLDER   the rachis 2026.4 framework, with current libraries
#
# PyPI has neither q2-types nor q2cli, so those come from Debian's pure-Python packages.
set -euo pipefail
stack=${1:?give the stack: 2024 or 2026}
folder=${2:?give the folder for the environment}
project=$(cd "$(dirname "$0")/.." && pwd)

refuse() {
    cat >&2 <<TEXT
Cannot build a QIIME 2 environment here: $1.
Install QIIME 2 with conda (https://library.qiime2.org/quickstart), activate it, and run make
again; it then uses that environment.
TEXT
    exit 1
}

# .python-version hides pyenv's other versions, unless one is asked for.
find_python() {
    for version in 3.11 3.10; do
        PYENV_VERSION=$version "${PYTHON:-python$version}" -c 'import sys, ensurepip; print(sys.executable)' 2>/dev/null && return
    done
}

debian_mirror() {
    apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -E '/debian/?$' | sed -n 1p
}

# Unpacks packages of Debian sid into the environment. apt keeps its state in a scratch folder,
# so the host is left as it was, and it checks every download against Debian's keys.
unpack_from_debian() {
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    chmod 755 "$scratch"
    mkdir -p "$scratch"/{lists/partial,cache/archives/partial,downloads,root}
    if [ "$(id -u)" = 0 ]; then chown _apt "$scratch/downloads"; fi
    echo "deb [signed-by=$keyring] $mirror sid main" > "$scratch/sources.list"
    local apt=(apt-get -qq -o Acquire::Retries=3 -o Acquire::Languages=none
        -o Dir::Etc::SourceList="$scratch/sources.list" -o Dir::Etc::SourceParts=/nonexistent
        -o Dir::State::Lists="$scratch/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$scratch/cache")
    "${apt[@]}" --error-on=any update
    # q2templates links to the files of the last four.
    (cd "$scratch/downloads" &&
        "${apt[@]}" download "$@" libjs-bootstrap libjs-jquery node-normalize.css fonts-glyphicons-halflings)
    for package in "$@"; do
        version=$(dpkg-deb --field "$scratch/downloads/$package"_*.deb Version)
        [[ $version == 2024.5.* ]] || refuse "Debian now has $package $version, not 2024.5"
    done
    for archive in "$scratch"/downloads/*.deb; do dpkg-deb --extract "$archive" "$scratch/root"; done
    cp -rL "$scratch/root/usr/lib/python3/dist-packages/." "$site/"
}

command -v apt-get dpkg-deb >/dev/null || refuse "this is not a Debian host"
mirror=$(debian_mirror) || refuse "apt knows no Debian mirror"
keyring=$(find /usr/share/keyrings -name 'debian-archive-keyring.*gp*' | sort | tail -n 1)
[ -n "$keyring" ] || refuse "Debian's archive keys are not installed"
python=$(find_python) || refuse "it needs Python 3.10 or 3.11, with venv"

case $stack in
2024)
    libraries=(numpy==1.26.4 scipy==1.13.0 pandas==2.2.2 scikit-bio==0.6.0 biom-format==2.1.15
        h5py==3.11.0 scikit-learn==1.4.2 threadpoolctl==3.5.0 matplotlib==3.8.4 seaborn==0.12.2
        jinja2==3.1.4 networkx==3.1 altair==5.3.0 click==8.1.7 decorator==4.4.2 parsl==2024.4.15
        setuptools==75.1.0 bibtexparser==1.4.2 flufl.lock==8.1.0 emperor==1.0.4 'pyparsing<3.3'
        platformdirs dill lxml tomlkit tzlocal pyyaml psutil ijson)
    from_debian=(qiime q2-types q2cli q2templates q2-emperor q2-feature-table)
    ;;
2026)
    libraries=(rachis==2026.4.0 click==8.1.8 ijson emperor)
    # rachis rejects one of q2-feature-table's examples, and with it the whole command line.
    from_debian=(q2-types q2cli q2templates q2-emperor)
    ;;
*) refuse "there is no stack '$stack'" ;;
esac

echo "Building QIIME 2 ($stack) in $folder; this takes a few minutes." >&2
"$python" -m venv --clear "$folder"
folder=$(realpath "$folder")
site=$("$folder/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
"$folder/bin/python" -m pip install --quiet uv # pip takes minutes to resolve these lists
"$folder/bin/uv" pip install --quiet --python "$folder" "${libraries[@]}" --editable "${project}[test]"
unpack_from_debian "${from_debian[@]}"

printf '#!%s\nfrom q2cli.__main__ import qiime\n\nif __name__ == "__main__":\n    qiime()\n' \
    "$folder/bin/python" > "$folder/bin/qiime"
chmod +x "$folder/bin/qiime"
if [ "$stack" = 2026 ]; then cp "$project/scripts/qiime2_alias.py" "$site/qiime2.py"; fi

# CONDA_PREFIX gives q2cli a cache of its own; Debian's 2024.5 cannot run --parallel unconfigured.
cat >> "$folder/bin/activate" <<TEXT
export CONDA_PREFIX="$folder" QIIME2_CONFIG="$project/scripts/parallel-local.toml"
export PYTHONWARNINGS="ignore:pkg_resources is deprecated"
TEXT
# uv writes no bytecode, and where Python may not either, every start would compile it all again.
# Some packages ship files that do not compile.
"$folder/bin/python" -W ignore -m compileall -qq -j 0 -x /tests/ "$site" || true
touch "$folder/built"
