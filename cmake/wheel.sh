# Keeps the wheel in dev.sh's Python up to date.

# Builds a wheel from a git URL, as users do, and installs it. Its folder is named after the hash of
# its sources, and pip records where a package came from, so no file's date matters.
update_wheel() {
  need git
  fetch_python
  local source=$PWD/build/wheel/source wheels
  rm -rf "$source"
  cmake/snapshot.sh "$source"
  wheels=$PWD/build/wheel/$(git -C "$source" rev-parse 'HEAD^{tree}')
  if [[ ! -d $wheels || $(installed_wheel) != */${wheels##*/}/* ]]; then
    need g++ libfmt-dev libhwy-dev nlohmann-json3-dev
    find build/wheel -mindepth 1 -maxdepth 1 ! -name source -exec rm -rf {} +
    CMAKE_BUILD_PARALLEL_LEVEL=$jobs "$python" -m pip wheel --quiet --no-deps --wheel-dir "$wheels" \
      "-Ccmake.define.MATCHECK_WARNINGS_AS_ERRORS=${MATCHECK_WARNINGS_AS_ERRORS:-OFF}" "git+file://$source"
    "$python" -m pip install --quiet --root-user-action=ignore --force-reinstall --no-deps "$wheels"/*.whl
  fi
  rm -rf "$source"
}

installed_wheel() {
  "$python" -c 'import importlib.metadata as metadata
for package in metadata.distributions(name="matcheck"): print(package.read_text("direct_url.json"))'
}
