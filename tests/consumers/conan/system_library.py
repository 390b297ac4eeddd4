"""Stands in for ConanCenter's fmt, highway and nlohmann_json with the system's, under its names."""

from conan import ConanFile


class SystemLibrary(ConanFile):
    def package_info(self):
        self.cpp_info.includedirs = self.cpp_info.libdirs = []
        if self.name == "fmt":
            self.cpp_info.components["_fmt"].set_property("cmake_target_name", "fmt::fmt")
            self.cpp_info.components["_fmt"].system_libs = ["fmt"]
        if self.name == "highway":
            self.cpp_info.components["hwy"].system_libs = ["hwy"]
        for component in self.cpp_info.components.values():
            component.includedirs = component.libdirs = []
