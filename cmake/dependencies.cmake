# Finds the libraries that matcheck is built from, and names all the missing ones at once.

if(NOT TARGET fmt::fmt-header-only)
  find_package(fmt 9 QUIET)
endif()
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json 3.11 QUIET)
endif()
if(MATCHECK_USE_HIGHWAY AND NOT TARGET hwy::hwy)
  find_package(hwy 1.0 QUIET)
endif()
if(MATCHECK_BUILD_PYTHON)
  find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
endif()

foreach(list missing apt dnf conda)
  set(matcheck_${list} "")
endforeach()
macro(matcheck_require target package what apt dnf conda)
  if(NOT TARGET ${target})
    string(APPEND matcheck_missing "\n   ${what}")
    if(${package}_CONSIDERED_VERSIONS)
      list(GET ${package}_CONSIDERED_VERSIONS 0 matcheck_found_version)
      string(APPEND matcheck_missing " (found ${matcheck_found_version})")
    endif()
    string(APPEND matcheck_apt " ${apt}")
    string(APPEND matcheck_dnf " ${dnf}")
    string(APPEND matcheck_conda " ${conda}")
  endif()
endmacro()

matcheck_require(fmt::fmt-header-only fmt "fmt 9 or later" libfmt-dev fmt-devel fmt)
# A parent that links only matcheck::header_only can do without.
if(PROJECT_IS_TOP_LEVEL)
  matcheck_require(nlohmann_json::nlohmann_json nlohmann_json "nlohmann/json 3.11 or later"
                   nlohmann-json3-dev json-devel nlohmann_json)
endif()
if(MATCHECK_BUILD_PYTHON)
  # pip hides the notice about a slow build, so it must not be one.
  if(MATCHECK_USE_HIGHWAY)
    matcheck_require(hwy::hwy hwy "Highway 1.0 or later" libhwy-dev highway-devel libhwy)
  endif()
  matcheck_require(Python::Module Python "the headers of Python 3.11 or later" python3-dev python3-devel python)
endif()
if(matcheck_missing)
  message(
    FATAL_ERROR
      " matcheck cannot be built without:${matcheck_missing}\n"
      " Run one of these, and try again:\n"
      "   sudo apt-get install${matcheck_apt}\n"
      "   sudo dnf install${matcheck_dnf}\n"
      "   conda install -c conda-forge${matcheck_conda}\n"
      " If they are installed elsewhere, add that prefix to the environment variable CMAKE_PREFIX_PATH.")
endif()
