# With no path to the stand-ins, so that the tests can put NVIDIA's NCCL under it too.
add_library(test_extension MODULE harness/extension.cpp)
target_link_libraries(test_extension PRIVATE fakegpu_nccl)
target_link_options(test_extension PRIVATE LINKER:--no-as-needed)
set_target_properties(test_extension PROPERTIES SKIP_BUILD_RPATH ON
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
