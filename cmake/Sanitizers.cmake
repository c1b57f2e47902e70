# HANGSIGHT_SANITIZER instruments everything that is built. The stand-ins and the harness's
# libraries are then not built: the scenarios take them from a plain build.

set(HANGSIGHT_SANITIZER "" CACHE STRING "asan (with UBSan), tsan, or nothing")
if(NOT HANGSIGHT_SANITIZER)
  return()
elseif(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  message(FATAL_ERROR "HANGSIGHT_SANITIZER needs clang, not ${CMAKE_CXX_COMPILER_ID}.")
elseif(HANGSIGHT_SANITIZER STREQUAL asan)
  set(sanitize -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
elseif(HANGSIGHT_SANITIZER STREQUAL tsan)
  set(sanitize -fsanitize=thread)
else()
  message(FATAL_ERROR "HANGSIGHT_SANITIZER is asan or tsan, not ${HANGSIGHT_SANITIZER}.")
endif()

# The runtime is shared, because a rank's Python has to preload it, and so do that rank's children.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} --print-runtime-dir
  OUTPUT_VARIABLE runtime_directory OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_file(SANITIZER_RUNTIME REQUIRED NO_CACHE NO_DEFAULT_PATH
  PATHS ${runtime_directory} ${runtime_directory}/../linux
  NAMES libclang_rt.${HANGSIGHT_SANITIZER}-${CMAKE_SYSTEM_PROCESSOR}.so
    libclang_rt.${HANGSIGHT_SANITIZER}.so)
file(CREATE_LINK ${SANITIZER_RUNTIME} ${PROJECT_BINARY_DIR}/sanitizer-runtime.so SYMBOLIC)
cmake_path(GET SANITIZER_RUNTIME PARENT_PATH runtime_directory)

add_compile_options(${sanitize} -fno-omit-frame-pointer)
add_link_options(${sanitize} -shared-libsan LINKER:-rpath,${runtime_directory})
