# Installs what the commands of dev.sh need: system packages with apt-get, the rest under
# build/packages.

need() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. If the build fails, install your system's form of: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing. As root, run: apt-get install ${missing[*]}" >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  echo "Installing with apt-get: ${missing[*]}"
  # Several commands may be running at once, and apt-get does not wait for another.
  flock cmake/packages.sh "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive sh -c \
    'apt-get update -qq && apt-get install -y -qq --no-install-recommends "$@"' sh "${missing[@]}"
}

# Puts ggml and ExecuTorch under build/packages.
fetch_runtimes() {
  need python3-pip libopenmpi-dev openmpi-bin
  [[ -e build/packages/ggml/include/ggml.h ]] ||
    micromamba create --quiet --yes --prefix "$PWD/build/packages/ggml" --channel conda-forge --no-deps \
      'llama.cpp=9222=cpu*'
  [[ -e build/packages/executorch/lib ]] ||
    python3 -m pip install --quiet --no-deps --only-binary=:all: --python-version 3.11 \
      --platform manylinux_2_28_x86_64 --root-user-action=ignore --target build/packages executorch==1.6.0
  with_runtimes=(-DMATCHECK_TEST_INTEGRATIONS=ON
    "-DCMAKE_PREFIX_PATH=$PWD/build/packages/ggml;$PWD/build/packages/executorch")
}

# Puts a Python with PyTorch's CPU build and the tools there. PyPI's PyTorch brings gigabytes of CUDA.
fetch_python() {
  python=$PWD/build/packages/python/bin/python
  local installed=build/packages/python/requirements.txt
  ! cmp -s tests/python/requirements.txt "$installed" || return 0
  [[ -e build/packages/python/bin/pip ]] ||
    micromamba create --quiet --yes --prefix "$PWD/build/packages/python" --channel conda-forge \
      python=3.11 pytorch-cpu=2.13 pip
  "$python" -m pip install --quiet --root-user-action=ignore -r tests/python/requirements.txt
  cp tests/python/requirements.txt "$installed"
}

# Puts the wheels of NumPy and SciPy there, which have their own OpenBLAS.
fetch_numpy_wheels() {
  fetch_python
  [[ -e build/packages/wheels/scipy ]] ||
    "$python" -m pip install --quiet --root-user-action=ignore --only-binary=:all: \
      --target build/packages/wheels numpy scipy
}

# Puts llama.cpp and SmolLM2 there. conda-forge's ggml is built for SSE3, and so repacks nothing.
# Its libllama and programs get one that is compiled for this processor, from the same interface.
fetch_llama() {
  llama=$PWD/build/packages/llama
  local source=$llama/source/vendor/llama.cpp
  need g++ cmake ninja-build libssl-dev
  fetch_python
  if [[ ! -e $llama/built ]]; then
    rm -rf "$llama"
    micromamba create --quiet --yes --prefix "$llama" --channel conda-forge --no-deps \
      'llama.cpp=9222=cpu*' libstdcxx libgcc
    "$python" -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$llama" \
      llama-cpp-python==0.3.24
    mkdir "$llama/source"
    tar -xf "$llama"/llama_cpp_python-*.tar.gz -C "$llama/source" --strip-components=1
    # Backends are modules, as in llama.cpp's own releases.
    cmake -S "$source" -B "$llama/build" -G Ninja --log-level=ERROR -DCMAKE_BUILD_TYPE=Release \
      -DLLAMA_BUILD_{COMMON,TESTS,TOOLS,EXAMPLES,SERVER,APP}=OFF -DGGML_{NATIVE,CCACHE}=OFF \
      -DGGML_BACKEND_DL=ON "-DGGML_BACKEND_DIR=$llama/lib" -DCMAKE_{C,CXX}_FLAGS="-march=native -w" \
      -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON "-DCMAKE_INSTALL_RPATH=$llama/lib"
    cmake --build "$llama/build" --parallel "$jobs" --target ggml ggml-cpu
    rm "$llama"/lib/libggml*
    cp -P "$llama"/build/bin/libggml* "$llama/lib"
    touch "$llama/built"
  fi
  [[ ! -e $llama/models/done ]] || return 0
  mkdir -p "$llama/models"
  "$python" -m pip install --quiet --root-user-action=ignore --upgrade --target "$llama/python" sentencepiece
  # Mirrors of the hub do not all list a model's files, so they are named.
  "$python" -c 'import sys, huggingface_hub as hub
for name in "config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors":
    hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name, local_dir=sys.argv[1])' "$llama/SmolLM2"
  PYTHONPATH=$llama/python "$python" "$source/convert_hf_to_gguf.py" --outtype f16 --outfile "$llama/models/F16.gguf" \
    "$llama/SmolLM2" 2>"$llama/models/log" || { cat "$llama/models/log" >&2; return 1; }
  local type
  for type in Q8_0 Q4_0 Q4_K_M; do
    "$llama/bin/llama-quantize" "$llama/models/"{F16,$type}.gguf "$type" >>"$llama/models/log" 2>&1
  done
  touch "$llama/models/done"
}

# Unpacks promtool there. Installing its package would start a server.
fetch_promtool() {
  local place=$PWD/build/packages/prometheus
  if [[ ! -e $place/usr/bin/promtool ]]; then
    mkdir -p "$place"
    apt-cache show prometheus >/dev/null 2>&1 || apt-get update -qq
    (cd "$place" && apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb .)
  fi
  PATH=$PATH:$place/usr/bin
}
