cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

find_package(matcheck 0.1 REQUIRED)

add_executable(consumer ../consumer.cpp)
target_link_libraries(consumer PRIVATE matcheck::matcheck)
