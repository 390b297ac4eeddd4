#!/usr/bin/env bash
# Packages matcheck with the Conan named first, and builds and runs a consumer, all in the folder
# named second and without a registry.
set -euo pipefail
conan=$1
work=$2
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
rm -rf "$work"
mkdir -p "$work"
cp -r "$here" "$here/../consumer.cpp" "$work"
export CONAN_HOME=$work/home
"$conan" profile detect -vquiet

# Unoptimised and with one SIMD target, the library compiles in a quarter of the time.
flags=(-verror --no-remote -s compiler.cppstd=20 -s build_type=Debug
  -c tools.cmake.cmaketoolchain:generator=Ninja -c "tools.build:jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-2}"
  -c 'tools.cmake.cmaketoolchain:extra_variables={"MATCHECK_ALWAYS_OPTIMIZE": "OFF", "CMAKE_CXX_FLAGS_DEBUG": "-DNDEBUG"}'
  -c 'tools.build:defines=["HWY_DISABLED_TARGETS=-1-HWY_SSE4-HWY_NEON-HWY_EMU128-HWY_SCALAR"]')
# The versions are recent ones, whatever the system has.
for library in fmt/12.0.0 highway/1.3.0 nlohmann_json/3.12.0; do
  "$conan" create "$here/system_library.py" --name "${library%/*}" --version "${library#*/}" "${flags[@]}"
done
"$conan" create "$here/../../../cmake/conan" "${flags[@]}"
"$conan" install "$work/conan" --output-folder "$work/build" "${flags[@]}"
cmake -S "$work/conan" -B "$work/build" -G Ninja --log-level=NOTICE -DCMAKE_BUILD_TYPE=Debug \
  --toolchain "$work/build/conan_toolchain.cmake"
cmake --build "$work/build"
"$work/build/consumer" simd
