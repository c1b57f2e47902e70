# HANGSIGHT_SANITIZER instruments everything that is built. The stand-ins and the harness's
# libraries are then not built: the scenarios take them from a plain build.
#
# The runtime is shared, because a rank's Python has to preload it, and so do that rank's children.

set(HANGSIGHT_SANITIZER "" CACHE STRING "asan (with UBSan), tsan, or nothing")
if(NOT HANGSIGHT_SANITIZER)
  return()
endif()

# Sets `runtime` to the first of these files that the compiler has.
function(find_runtime)
  foreach(name ${ARGN})
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${name}
      OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE)
    if(IS_ABSOLUTE "${path}")
      set(runtime ${path} PARENT_SCOPE)
      return()
    endif()
  endforeach()
  message(FATAL_ERROR "${CMAKE_CXX_COMPILER} has no ${ARGV0}.")
endfunction()

# libFuzzer comes only with clang, and clang 14's shared TSan runtime crashes as it starts.
if(HANGSIGHT_SANITIZER STREQUAL asan AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  set(sanitize -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_compile_options(${sanitize} -fno-omit-frame-pointer)
  find_runtime(libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so libclang_rt.asan.so)
  cmake_path(GET runtime PARENT_PATH runtime_directory)
  add_link_options(${sanitize} -shared-libsan LINKER:-rpath,${runtime_directory})
elseif(HANGSIGHT_SANITIZER STREQUAL tsan AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # It warns that it ignores fences, which can only make it report more.
  add_compile_options(-fsanitize=thread -Wno-tsan)
  add_link_options(-fsanitize=thread)
  find_runtime(libtsan.so)
else()
  message(FATAL_ERROR "HANGSIGHT_SANITIZER is asan with clang or tsan with GCC, "
                      "not ${HANGSIGHT_SANITIZER} with ${CMAKE_CXX_COMPILER_ID}.")
endif()
file(CREATE_LINK ${runtime} ${PROJECT_BINARY_DIR}/sanitizer-runtime.so SYMBOLIC)
