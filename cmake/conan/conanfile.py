"""`conan create cmake/conan` packages matcheck::matcheck from this checkout."""

import re
from pathlib import Path

from conan import ConanFile
from conan.tools.build import check_min_cppstd
from conan.tools.cmake import CMake, CMakeDeps, CMakeToolchain, cmake_layout
from conan.tools.files import copy


class Matcheck(ConanFile):
    name = "matcheck"
    description = "Tells whether a matrix product is right, and where it is wrong"
    license = "Apache-2.0"
    package_type = "library"
    settings = "os", "arch", "compiler", "build_type"
    options = {"shared": [True, False]}  # noqa: RUF012
    default_options = {"shared": False}  # noqa: RUF012
    requires = "fmt/[>=9]", "highway/[>=1.0 <2]", "nlohmann_json/[>=3.11 <4]"

    @property
    def _checkout(self) -> Path:
        return Path(self.recipe_folder).parents[1]

    def set_version(self) -> None:
        project = (self._checkout / "CMakeLists.txt").read_text()
        self.version = re.findall(r"^  VERSION (\S+)", project, re.MULTILINE)[0]

    def export_sources(self) -> None:
        for pattern in ("CMakeLists.txt", "LICENSE", "cmake/*.cmake", "include/*", "src/*"):
            copy(self, pattern, self._checkout, self.export_sources_folder, excludes="src/python/*")

    def validate(self) -> None:
        check_min_cppstd(self, 20)

    def layout(self) -> None:
        cmake_layout(self)

    def generate(self) -> None:
        toolchain = CMakeToolchain(self)
        for option in ("INSTALL", "BUILD_SELFTEST", "USE_ASCEND", "USE_CUDA", "USE_OPENCL"):
            toolchain.cache_variables[f"MATCHECK_{option}"] = False
        toolchain.generate()
        # ConanCenter's names are not those that the libraries install for themselves.
        dependencies = CMakeDeps(self)
        dependencies.set_property("fmt", "cmake_target_name", "fmt::fmt-header-only")
        dependencies.set_property("fmt", "cmake_config_version_compat", "AnyNewerVersion")
        dependencies.set_property("highway", "cmake_file_name", "hwy")
        dependencies.set_property("highway", "cmake_target_name", "hwy::hwy")
        dependencies.generate()

    def build(self) -> None:
        cmake = CMake(self)
        cmake.configure()
        cmake.build(target="matcheck")

    def package(self) -> None:
        package = Path(self.package_folder)
        copy(self, "LICENSE", self.source_folder, package / "licenses")
        copy(self, "include/*", self.source_folder, package)
        copy(self, "libmatcheck.*", self.build_folder, package / "lib")

    def package_info(self) -> None:
        self.cpp_info.libs = ["matcheck"]
        self.cpp_info.defines = ["MATCHECK_COMPILED"]
