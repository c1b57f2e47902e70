cmake_minimum_required(VERSION 3.22)
project(hangsight VERSION 0.1.0 LANGUAGES CXX)

option(BUILD_TESTING "Build fakegpu, the examples, tests and benchmarks" ON)
# Libraries' headers take most of the compiler's time, and the shim's hooks gain from inlining.
option(CMAKE_UNITY_BUILD "Compile each target as one file" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

find_package(Threads REQUIRED)
include(cmake/GuestLibrary.cmake)
include(cmake/NvidiaHeaders.cmake)
include(cmake/Page.cmake)
include(cmake/Sanitizers.cmake)
include(GNUInstallDirs)

find_package(spdlog REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# What the shim and the executable share.
add_library(hangsight_shared INTERFACE)
target_include_directories(hangsight_shared INTERFACE include)
target_include_directories(hangsight_shared SYSTEM INTERFACE ${XXHASH_INCLUDE_DIR})

add_subdirectory(shim)
add_subdirectory(tools/hangsight)
# Optimising instrumented code is slow, and pays only in the watcher's libraries.
if(HANGSIGHT_SANITIZER)
  target_compile_options(hangsight_shim PRIVATE -O0)
  target_compile_options(hangsight PRIVATE -O0)
  # NCCL's enums are C's, and the shim must pass on values that are newer than its header.
  target_compile_options(hangsight_shim PRIVATE -fno-strict-enums -fno-sanitize=enum)
endif()

if(BUILD_TESTING)
  enable_testing()
  find_package(GTest REQUIRED)
  include(GoogleTest)
  if(NOT HANGSIGHT_SANITIZER)
    add_subdirectory(tools/fakegpu)
    add_subdirectory(examples)
    add_subdirectory(tests/harness)
  endif()
  add_subdirectory(tests)
endif()
